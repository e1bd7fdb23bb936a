"""Calls to huggingface_hub, with the timeouts, retries and stopping that it leaves out.

Left alone, it waits for ever on a stalled reply, gives up on some 503s, and cannot be stopped while
it pauses. So each call runs in `persist`. Importing this module costs about 0.2 s, so that happens
only when a request is due.
"""

import logging
import re
import threading
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

import tenacity
from huggingface_hub import HfApi, constants, errors, get_session, get_token, hf_hub_url
from huggingface_hub.utils import (
    build_hf_headers,
    hf_raise_for_status,
    httpx,
    parse_ratelimit_headers,
)

from pipelines._errors import CleanmixError
from pipelines._runtime.progress import note
from pipelines._storage import failures
from pipelines._storage.files import Listed, Repo, is_commit

SILENCE_SECONDS = 60.0  # without a byte, before a reply counts as stalled
FIRST_WAIT_SECONDS = 1.0
TRIES = 7
NAME = "cleanmix"
_CONNECT_SECONDS = 10.0
_LONGEST_WAIT_SECONDS = 600  # the Hub's rate limits reset every five minutes
_TEMPORARY_STATUSES = (408, 429, 500, 502, 503, 504)
_UNREACHED = (httpx.ConnectError, httpx.ConnectTimeout)
_BROKEN = (httpx.TimeoutException, httpx.NetworkError, httpx.RemoteProtocolError)
# The client parses a reply without checking its shape, so a proxy's page raises any of these.
_MISREAD = (ValueError, TypeError, KeyError, AttributeError)
_FAILURES = (httpx.HTTPError, errors.OfflineModeIsEnabled)

T = TypeVar("T")
# Set while this thread is in `persist`. The hooks leave all other users of the client alone.
_stopped: ContextVar[threading.Event | None] = ContextVar("stopped", default=None)
_answered: set[bytes] = set()  # the servers that have replied to this process


class TransferError(Exception):
    """A transfer failed in a way that the client gives no type of its own."""


def api() -> HfApi:
    return HfApi(endpoint=constants.ENDPOINT, library_name=NAME)


def find_commit(repo: Repo, stopped: threading.Event) -> tuple[str, str]:
    """The commit that the revision names now, and the repository's present name."""
    info_of = api().model_info if repo.kind == "model" else api().dataset_info

    def ask() -> tuple[str, str]:
        # Without `expand` the reply names every file, which is megabytes for a large dataset.
        info = info_of(repo.name, revision=repo.revision, expand=["sha"])
        if not is_commit(info.sha):
            raise ValueError("the reply names no commit")
        return str(info.sha), info.id

    return persist(ask, stopped, partial(failures.of_reading, repo=repo))


def list_folder(repo: Repo, folder: str, deep: bool, stopped: threading.Event) -> list[Listed]:
    """What a folder holds. A missing folder holds nothing.

    The client's own listing would have to start again after one failed page.
    """
    tree = f"{constants.ENDPOINT}/api/{repo.kind}s/{repo.name}/tree/{repo.revision}"
    url, found = f"{tree}/{quote(folder, safe='')}".rstrip("/"), list[Listed]()

    def next_page(query: str) -> str:
        reply = get_session().get(f"{url}?{query}", headers=build_hf_headers(library_name=NAME))
        if reply.headers.get("X-Error-Code") == "EntryNotFound" and not found:
            return ""
        hf_raise_for_status(reply)
        found.extend(_listed(record, repo) for record in reply.json())
        # Only the query is taken, so that the token goes to no other host.
        return str(reply.links.get("next", {}).get("url", "")).partition("?")[2]

    query, explain = f"recursive={deep}", partial(failures.of_reading, repo=repo)
    while query:
        query = persist(partial(next_page, query), stopped, explain)
    return found


def read_file(repo: Repo, name: str) -> bytes:
    """A small file, unchecked and not cached."""

    def ask() -> bytes:
        url = hf_hub_url(repo.name, name, repo_type=repo.kind, revision=repo.revision)
        reply = get_session().get(url, headers=build_hf_headers(library_name=NAME))
        hf_raise_for_status(reply)
        return bytes(reply.content)

    return persist(ask, threading.Event(), partial(failures.of_reading, repo=repo, name=name))


def persist(
    attempt: Callable[[], T], stopped: threading.Event, explain: Callable[[Exception], str]
) -> T:
    """Call the client, and call it again while its failure may be temporary."""
    token = get_token() or ""
    # The HTTP library would refuse such a header with a message that quotes it.
    if not (token.isascii() and token.isprintable()):
        raise CleanmixError(
            "Your Hub token holds a character that no token has. "
            "Set HF_TOKEN again, or run `hf auth login`."
        )
    build_hf_headers()  # its first use makes an optional request, which deserves no long wait
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_temporary),
        before=_add_hooks,
        stop=_has_tried_enough,
        wait=_seconds_to_wait,
        sleep=pause,
        reraise=True,
    )
    outer = _stopped.set(stopped)
    try:
        return retrying(attempt)
    except CleanmixError:
        raise
    except (TransferError, *_FAILURES, *_MISREAD) as error:
        # Not chained: the client's own message may quote a header or a signed address.
        raise CleanmixError(explain(error)) from None
    finally:
        _stopped.reset(outer)


def _add_hooks(_: object) -> None:
    """Before each try, because the client replaces its session when it cannot connect."""
    hooks = get_session().event_hooks
    if _on_request not in hooks["request"]:
        hooks["request"].append(_on_request)
        hooks["response"].append(_on_response)
    # These libraries' logs quote signed addresses, and tell of failures that are then mended.
    for name in list(logging.root.manager.loggerDict):
        if name.startswith(("huggingface_hub", "httpx", "httpcore")):
            logging.getLogger(name).addFilter(_is_shown)


def _on_request(request: Any) -> None:
    if _stopped.get():
        pause(0)
        timeout = httpx.Timeout(SILENCE_SECONDS, connect=_CONNECT_SECONDS)
        request.extensions["timeout"] = timeout.as_dict()


def _on_response(response: Any) -> None:
    """Raise before the client starts a pause of its own, which nothing could end."""
    _answered.add(response.request.url.netloc)
    if _stopped.get() and response.status_code in _TEMPORARY_STATUSES:
        hf_raise_for_status(response)


def _is_shown(_: logging.LogRecord) -> bool:
    return _stopped.get() is None


def pause(seconds: float) -> None:
    """Raises if the command stops meanwhile, or has stopped."""
    if (stopped := _stopped.get()) and stopped.wait(seconds):
        raise CleanmixError("The request to the Hub was stopped.")


def is_temporary(error: BaseException) -> bool:
    if isinstance(error, errors.HfHubHTTPError):
        return error.response.status_code in _TEMPORARY_STATUSES
    return isinstance(error, (TransferError, *_BROKEN))


def _has_tried_enough(state: tenacity.RetryCallState) -> bool:
    error, seconds = state.outcome and state.outcome.exception(), state.seconds_since_start or 0
    # A machine with no network should hear so soon, but a short break must not end a long run.
    if isinstance(error, _UNREACHED) and error.request.url.netloc not in _answered:
        return seconds >= 3 * FIRST_WAIT_SECONDS
    is_stalled = isinstance(error, httpx.TimeoutException) and seconds >= 5 * SILENCE_SECONDS
    return is_stalled or state.attempt_number >= TRIES


def _seconds_to_wait(state: tenacity.RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    asked = 0
    if isinstance(error, errors.HfHubHTTPError):
        headers = error.response.headers
        limit = parse_ratelimit_headers(headers)
        if error.response.status_code == 429 and limit and limit.remaining == 0:
            asked = limit.reset_in_seconds
        elif headers.get("Retry-After", "").isdecimal():
            asked = int(headers["Retry-After"])
    asked = min(asked, _LONGEST_WAIT_SECONDS)
    if asked > 10:
        note(f"The Hub asks for a pause of {asked} s. With HF_TOKEN set, its limits are higher.")
    return asked + FIRST_WAIT_SECONDS * 2.0 ** (state.attempt_number - 1)


def _listed(record: dict[str, Any], repo: Repo) -> Listed:
    name = record["path"]
    if "\0" in name or {"", ".", ".."} & set(name.split("/")):
        raise CleanmixError(
            f"The listing of {repo} has the path {name!r}, which could leave the cache folder. "
            "Nothing was downloaded. Do not trust this repository or mirror."
        )
    if record["type"] != "file":
        return Listed(name, 0, "")
    checksum = f"sha256:{record['lfs']['oid']}" if record.get("lfs") else f"git:{record['oid']}"
    if "*" in checksum:  # how the Hub hides a checksum from those without access
        raise CleanmixError(failures.gated(repo))
    if not re.fullmatch(r"(sha256|git):[0-9a-f]{64}|git:[0-9a-f]{40}", checksum):
        raise CleanmixError(f"The listing of {repo} has no checksum for {name}. Check HF_ENDPOINT.")
    return Listed(name, record["size"], checksum)

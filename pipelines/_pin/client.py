"""Requests to the Hub, with the timeouts and retries that its client leaves out.

The session, address, token and offline switch are huggingface_hub's. Its one-call helpers are
not used for reading, because they wait for ever on a stalled listing and give up on a 503.
Importing this module costs about 0.2 s, so it happens only when a request is due.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import tenacity
from huggingface_hub import constants, errors, get_session, get_token, hf_hub_url
from huggingface_hub.utils import (
    build_hf_headers,
    hf_raise_for_status,
    httpx,
    parse_ratelimit_headers,
    validate_repo_id,
)

from pipelines._errors import CleanmixError, warn
from pipelines._pin.failures import explain, not_the_hubs
from pipelines._pin.records import Repo, is_commit

SILENCE_SECONDS = 60.0  # without a byte, before a reply counts as stalled
FIRST_WAIT_SECONDS = 1.0
TRIES = 7
_TRIES_TO_CONNECT = 3  # a machine with no network should hear so within seconds
_LONGEST_WAIT_SECONDS = 600  # the Hub's rate limits reset every five minutes
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
BROKEN = (httpx.TimeoutException, httpx.NetworkError, httpx.RemoteProtocolError)
FAILURES = (httpx.HTTPError, errors.OfflineModeIsEnabled, errors.HFValidationError)

T = TypeVar("T")


def find_commit(repo: Repo, stopped: threading.Event) -> tuple[str, str]:
    """The commit that the revision names now, and the repository's present name."""
    url = f"{_api(repo)}/revision/{quote(repo.revision, safe='')}"
    # Without `expand` the reply names every file, which is megabytes for a large dataset.
    info, _ = persist(lambda: _get_json(repo, f"{url}?expand=sha", dict), repo, stopped)
    if not is_commit(info.get("sha")):
        raise CleanmixError(f"{constants.ENDPOINT} gave no commit for {repo}. Try again later.")
    return info["sha"], info.get("id", repo.name)


def list_folder(repo: Repo, folder: str, deep: bool, stopped: threading.Event) -> list[Any]:
    """The Hub's own records of a folder, page after page. A missing folder has none."""
    url = f"{_api(repo)}/tree/{repo.revision}/{quote(folder, safe='')}".rstrip("/")
    query = f"recursive={str(deep).lower()}&expand=false"

    def next_page() -> tuple[list[Any], str]:
        try:
            return _get_json(repo, f"{url}?{query}", list)
        except errors.EntryNotFoundError:
            if entries:
                raise
            return [], ""

    entries: list[Any] = []
    while query:
        page, query = persist(next_page, repo, stopped)
        entries += page
    return entries


@contextmanager
def open_file(repo: Repo, name: str, start: int) -> Iterator[tuple[int, Iterator[bytes]]]:
    """Where the reply starts, which is 0 if the server ignores ranges, and its bytes."""
    url = hf_hub_url(repo.name, name, repo_type=repo.kind, revision=repo.revision)
    headers = {**_headers(), "Accept-Encoding": "identity"}
    if start:
        headers["Range"] = f"bytes={start}-"
    with get_session().stream("GET", url, headers=headers, timeout=SILENCE_SECONDS) as response:
        hf_raise_for_status(response)
        yield (start if response.status_code == 206 else 0), response.iter_bytes()


def persist(
    attempt: Callable[[], T],
    repo: Repo,
    stopped: threading.Event,
    name: str = "",
    explain: Callable[[Exception, Repo, str], str] = explain,
) -> T:
    """Try again while the failure may pass, then say in the user's terms what went wrong."""

    def pause(seconds: float) -> None:
        if stopped.wait(seconds):
            raise CleanmixError(f"The request for {repo} was stopped.")

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_may_pass),
        stop=_has_tried_enough,
        wait=_seconds_to_wait,
        sleep=pause,
        reraise=True,
    )
    try:
        return retrying(attempt)
    except FAILURES as error:
        # Not chained: the client's own message may quote a header or a signed address.
        raise CleanmixError(explain(error, repo, name)) from None


def check_token() -> None:
    """The HTTP library would refuse such a header with a message that quotes it."""
    token = get_token() or ""
    if not (token.isascii() and token.isprintable()):
        raise CleanmixError(
            "Your Hub token holds a character that no token has. "
            "Set HF_TOKEN again, or run `hf auth login`."
        )


def _api(repo: Repo) -> str:
    return f"{constants.ENDPOINT}/api/{repo.kind}s/{repo.name}"


def _headers() -> dict[str, str]:
    check_token()
    return build_hf_headers(library_name="cleanmix")


def _get_json(repo: Repo, url: str, shape: type[T]) -> tuple[T, str]:
    """The reply, and the query of the next page. The token goes to no address from a reply."""
    validate_repo_id(repo.name)
    response = get_session().get(url, headers=_headers(), timeout=SILENCE_SECONDS)
    hf_raise_for_status(response)
    try:
        reply = response.json()
    except ValueError:
        reply = None
    if not isinstance(reply, shape):
        raise CleanmixError(not_the_hubs(repo))
    return reply, urlsplit(response.links.get("next", {}).get("url", "")).query


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, errors.HfHubHTTPError):
        return error.response.status_code in _PASSING_STATUSES
    return isinstance(error, BROKEN)


def _has_tried_enough(state: tenacity.RetryCallState) -> bool:
    error = state.outcome and state.outcome.exception()
    unreachable = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
    return state.attempt_number >= (_TRIES_TO_CONNECT if unreachable else TRIES)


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
        warn(f"The Hub asks for a pause of {asked} s. With HF_TOKEN set, its limits are higher.")
    return asked + FIRST_WAIT_SECONDS * 2.0 ** (state.attempt_number - 1)

"""Requests to the Hub, with the timeouts and retries that its client leaves out.

The session, address, token and offline switch are huggingface_hub's. Its one-call helpers are
not used for reading, because they wait for ever on a stalled listing and give up on a 503.
Importing this module costs about 0.2 s, so it happens only when a request is due.

One message for each way that a request to the Hub fails, each with its remedy.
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
from pipelines._storage.files import Repo, is_commit

_LOG_IN = "run `hf auth login` or set HF_TOKEN"


def explain(error: Exception, repo: Repo, name: str = "") -> str:
    what = f"{name} of {repo}" if name else str(repo)
    if isinstance(error, errors.HFValidationError):
        return f"{repo.name!r} is not a repository's name. Write it as owner/name."
    if isinstance(error, errors.OfflineModeIsEnabled):
        return (
            f"{what} is not in the cache, and HF_HUB_OFFLINE keeps this run offline. "
            "Run once with the network, and the same cache."
        )
    if isinstance(error, errors.HfHubHTTPError):
        return _refusal(error, repo, what)
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
        return (
            f"{what} is not in the cache, and {_host()} cannot be reached ({_scrub(error)}). "
            "Check the network; only what is already cached works offline."
        )
    how = "stalled" if isinstance(error, httpx.TimeoutException) else "broke off"
    return f"The Hub's reply for {what} {how} on every try. Run again to go on from here."


def explain_upload(error: Exception, repo: Repo, name: str = "") -> str:
    if isinstance(error, errors.OfflineModeIsEnabled):
        return f"Cannot publish to {repo.name} while HF_HUB_OFFLINE is set."
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        said = f" ({_scrub(error.server_message)})" if error.server_message else ""
        remedy = f"With a token that may write there, {_LOG_IN}."
        return (
            f"The Hub refused the upload to {repo.name} with status {status}{said}. "
            f"{remedy if status in (401, 403, 404) else 'Publish again.'}"
        )
    if isinstance(error, errors.HFValidationError):
        return explain(error, repo)
    return f"The upload to {repo.name} at {_host()} failed ({_scrub(error)}). Publish again."


def not_the_hubs(repo: Repo) -> str:
    return (
        f"The reply about {repo} is not the Hub's. Check HF_ENDPOINT, "
        "and whether a proxy or a sign-in page is in the way."
    )


def gated(repo: Repo) -> str:
    page = f"{_host()}/{'datasets/' if repo.kind == 'dataset' else ''}{repo.name}"
    return f"{repo.name} is gated. Accept its terms at {page}, then {_LOG_IN}."


def _refusal(error: errors.HfHubHTTPError, repo: Repo, what: str) -> str:
    status = error.response.status_code
    said = f" ({_scrub(error.server_message)})" if error.server_message else ""
    # A gated repository is a kind of missing one to the client, so it comes first.
    if isinstance(error, errors.GatedRepoError):
        return gated(repo)
    if isinstance(error, errors.DisabledRepoError):
        return f"{repo.name} has been disabled on the Hub. Name another copy of it."
    if isinstance(error, errors.RepositoryNotFoundError):
        return (
            f"The Hub has no {repo.kind} named {repo.name}, or it is private. "
            f"Check the spelling; for a private one, {_LOG_IN}."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        remedy = (
            "If its history was rewritten, name another revision or run `datatrove lock --update`."
            if is_commit(repo.revision)
            else "Name a branch, a tag or a commit that it has."
        )
        return f"{repo.name} has no revision {repo.revision!r}. {remedy}"
    if status == 404:
        return f"The Hub does not have {what}{said}. Check the repository and the revision."
    if status in (401, 403):
        return (
            f"The Hub denied access to {what} with status {status}{said}. "
            f"Your token may be missing, expired or too narrow: {_LOG_IN}."
        )
    if status == 429:
        return f"The Hub's rate limit held up {what} on every try. Wait, or {_LOG_IN}."
    return f"The Hub answered with status {status} for {what}{said}. Try again later."


def _host() -> str:
    """The endpoint, less any password written into it."""
    address = urlsplit(constants.ENDPOINT)
    return address._replace(netloc=address.netloc.rpartition("@")[2]).geturl()


def _scrub(said: object) -> str:
    token = get_token()
    text = str(said).replace(token, "<token>") if token else str(said)
    return " ".join(text.split())[:200]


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

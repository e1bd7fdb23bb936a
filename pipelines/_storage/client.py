"""Calls to huggingface_hub, with the timeouts, retries and messages that it leaves out.

Left alone, it waits for ever on a stalled listing, gives up on a 503, and cannot be stopped while
it pauses. So each call runs in `persist`, which supervises the requests that the call makes.
Importing this module costs about 0.2 s, so that happens only when a request is due.
"""

import logging
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import tenacity
from huggingface_hub import (
    HfApi,
    RepoCard,
    RepoFile,
    RepoFolder,
    constants,
    errors,
    get_session,
    get_token,
)
from huggingface_hub.utils import (
    build_hf_headers,
    hf_raise_for_status,
    httpx,
    parse_ratelimit_headers,
    tqdm,
)

from pipelines._errors import CleanmixError
from pipelines._runtime.progress import note
from pipelines._storage.files import CONVERSION, Listed, Repo, is_commit

SILENCE_SECONDS = 60.0  # without a byte, before a reply counts as stalled
FIRST_WAIT_SECONDS = 1.0
TRIES = 7
_TRIES_TO_CONNECT = 3  # a machine with no network should hear so within seconds
_LONGEST_WAIT_SECONDS = 600  # the Hub's rate limits reset every five minutes
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_BROKEN = (httpx.TimeoutException, httpx.NetworkError, httpx.RemoteProtocolError)
_FAILURES = (
    httpx.HTTPError,
    errors.OfflineModeIsEnabled,
    errors.HFValidationError,
    errors.FileMetadataError,
)
_LOG_IN = "run `hf auth login` or set HF_TOKEN"
_AGAIN = "run the same command again"
_USE_XET = "Run `pip install hf_xet`, and unset HF_HUB_DISABLE_XET."

T = TypeVar("T")
Explain = Callable[[Exception], str]


def api() -> HfApi:
    return HfApi(endpoint=constants.ENDPOINT, library_name="cleanmix")


def find_commit(repo: Repo, stopped: threading.Event) -> tuple[str, str]:
    """The commit that the revision names now, and the repository's present name."""

    def ask() -> Any:
        with _expecting_the_hub(repo):
            info_of = api().model_info if repo.kind == "model" else api().dataset_info
            # Without `expand` the reply names every file, which is megabytes for a large dataset.
            return info_of(repo.name, revision=repo.revision, expand=["sha"])

    info = persist(ask, stopped, partial(_explain, repo=repo))
    if not is_commit(info.sha):
        raise CleanmixError(f"{_host()} gave no commit for {repo}. Try again later.")
    return info.sha, info.id


def list_folder(repo: Repo, folder: str, deep: bool, stopped: threading.Event) -> list[Listed]:
    """What a folder holds. A missing folder holds nothing."""

    def ask() -> list[Listed]:
        found: list[Listed] = []
        try:
            with _expecting_the_hub(repo):
                for record in api().list_repo_tree(
                    repo.name, folder, recursive=deep, revision=repo.revision, repo_type=repo.kind
                ):
                    found.append(_listed(record, repo))
        except errors.EntryNotFoundError:
            if found:  # a later page is missing, so the listing is not whole
                raise
        return found

    return persist(ask, stopped, partial(_explain, repo=repo))


def download(
    repo: Repo,
    name: str,
    scratch: Path,
    stopped: threading.Event,
    progress: Callable[[int], None] = lambda _: None,
) -> Path:
    """Download a file, unchecked, into an empty folder, where the client leaves its notes too."""

    class Bar(tqdm):
        """Draws nothing, and passes on the bytes written."""

        monitor_interval = 0  # or tqdm would start a thread that outlives the download

        def __init__(self, **options: Any) -> None:
            super().__init__(**options | {"disable": True})  # type: ignore[no-untyped-call]

        def update(self, n: int = 1) -> None:
            self.n += n
            progress(self.n)
            if call := _call.get():  # Xet reports from threads of its own, which cannot raise
                call.pause(0)

        def update_transfer(self, *_: object, **__: object) -> None:
            """Without this, Xet would make a second bar, for the bytes received."""

        set_postfix_str = set_transfer_postfix_str = update_transfer

    def attempt() -> str:
        try:
            return api().hf_hub_download(
                repo.name,
                name,
                repo_type=repo.kind,
                revision=repo.revision,
                local_dir=scratch,
                cache_dir=scratch,
                tqdm_class=Bar,
            )
        except errors.LocalEntryNotFoundError as error:  # it hides the real failure
            raise error.__cause__ or error from None
        except (CleanmixError, *_FAILURES):
            raise
        except Exception as error:  # Xet's errors, and that of a wrong size, have no common type
            if getattr(error, "errno", None):  # a fault of our disk, which the caller explains
                raise
            if "too large" in str(error):
                raise CleanmixError(
                    f"{name} of {repo} is over 50 GB, too large for plain HTTP. {_USE_XET}"
                ) from None
            raise TransferError(error) from None

    return Path(persist(attempt, stopped, partial(_explain, repo=repo, name=name)))


def card_header(text: str) -> dict[str, Any]:
    """The YAML at the top of a card, which may have none."""
    with _supervising(_Call(threading.Event(), str)):
        return dict(RepoCard(text).data.to_dict())  # type: ignore[no-untyped-call]


def persist(attempt: Callable[[], T], stopped: threading.Event, explain: Explain) -> T:
    """Run calls to the client, and try again while their failure may pass."""
    token = get_token() or ""
    # The HTTP library would refuse such a header with a message that quotes it.
    if not (token.isascii() and token.isprintable()):
        raise CleanmixError(
            "Your Hub token holds a character that no token has. "
            "Set HF_TOKEN again, or run `hf auth login`."
        )
    build_hf_headers()  # its first use makes an optional request, which deserves no retries
    call = _Call(stopped, explain)
    with _supervising(call):
        return call.retry(attempt)


def explain_upload(error: Exception, repo: Repo) -> str:
    if isinstance(error, errors.OfflineModeIsEnabled):
        return f"Cannot upload to {repo.name} while HF_HUB_OFFLINE is set."
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        said = f" ({_scrub(error.server_message)})" if error.server_message else ""
        remedy = {
            **dict.fromkeys((401, 403, 404), f"With a token that may write there, {_LOG_IN}."),
            402: "A quota is used up: see the billing page of the account.",
            412: f"Something else wrote there meanwhile. Once that has ended, {_AGAIN}.",
        }.get(status, f"To go on, {_AGAIN}.")
        return f"The Hub refused the upload to {repo.name} with status {status}{said}. {remedy}"
    if isinstance(error, errors.HFValidationError):
        return _explain(error, repo)
    return f"The upload to {repo.name} at {_host()} failed ({_scrub(error)}). To go on, {_AGAIN}."


class TransferError(Exception):
    """A transfer failed in a way that the client gives no type of its own."""


@dataclass(frozen=True)
class _Call:
    """How one call to the client is stopped, and how its failure is told."""

    stopped: threading.Event
    explain: Explain

    def pause(self, seconds: float) -> None:
        if self.stopped.wait(seconds):
            raise CleanmixError("The request to the Hub was stopped.")

    def retry(self, attempt: Callable[[], T]) -> T:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_may_pass),
            stop=_has_tried_enough,
            wait=_seconds_to_wait,
            sleep=self.pause,
            reraise=True,
        )
        try:
            return retrying(attempt)
        except (TransferError, *_FAILURES) as error:
            # Not chained: the client's own message may quote a header or a signed address.
            raise CleanmixError(self.explain(error)) from None


_call: ContextVar[_Call | None] = ContextVar("call", default=None)
_calls: list[_Call] = []  # those under way, in all threads
_undo = ExitStack()
_changing = threading.Lock()


@contextmanager
def _supervising(call: _Call) -> Iterator[None]:
    """Route this thread's requests through `_send`, and keep the client's warnings quiet.

    The client has one session for the whole process, and its functions take no other. So that
    session is wrapped while any call is under way. Other users of it pass through untouched.
    """
    with _changing:
        if not _calls:
            session = get_session()
            session.send = partial(_send, session.send)  # type: ignore[method-assign]
            _undo.callback(delattr, session, "send")
            for name in list(logging.root.manager.loggerDict):
                if name.startswith("huggingface_hub."):
                    logging.getLogger(name).addFilter(_is_shown)
                    _undo.callback(logging.getLogger(name).removeFilter, _is_shown)
        _calls.append(call)
    outer = _call.set(call)
    try:
        yield
    finally:
        _call.reset(outer)
        with _changing:
            _calls.remove(call)
            if not _calls:
                _undo.close()


def _is_shown(record: logging.LogRecord) -> bool:
    return record.levelno < logging.WARNING or _call.get() is None


def _send(send: Callable[..., Any], request: Any, **options: Any) -> Any:
    """Retry a request on its own, so that a long listing or download does not start again."""
    if (call := _call.get()) is None:
        return send(request, **options)
    call.pause(0)
    request.extensions["timeout"] = httpx.Timeout(SILENCE_SECONDS).as_dict()

    def attempt() -> Any:
        response = send(request, **options)
        if response.status_code in _PASSING_STATUSES:
            with closing(response):
                hf_raise_for_status(response)
        if following := response.links.get("next"):
            # The client would send the token to whatever host the link to the next page names.
            url = request.url.copy_with(query=httpx.URL(following["url"]).query)
            response.headers["Link"] = f'<{url}>; rel="next"'
        return response

    # A request that writes may have taken effect, so only the whole call is tried again.
    return call.retry(attempt) if request.method in ("GET", "HEAD") else send(request, **options)


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, errors.HfHubHTTPError):
        return error.response.status_code in _PASSING_STATUSES
    return isinstance(error, (TransferError, *_BROKEN))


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
        note(f"The Hub asks for a pause of {asked} s. With HF_TOKEN set, its limits are higher.")
    return asked + FIRST_WAIT_SECONDS * 2.0 ** (state.attempt_number - 1)


@contextmanager
def _expecting_the_hub(repo: Repo) -> Iterator[None]:
    """The client parses a reply without checking its shape."""
    try:
        yield
    except (CleanmixError, *_FAILURES):
        raise
    except (ValueError, TypeError, KeyError, AttributeError):
        raise CleanmixError(_not_the_hubs(repo)) from None


def _listed(record: RepoFile | RepoFolder, repo: Repo) -> Listed:
    name = record.path
    if "\0" in name or {"", ".", ".."} & set(name.split("/")):
        raise CleanmixError(
            f"The listing of {repo} has the path {name!r}, which could leave the cache folder. "
            "Nothing was downloaded. Do not trust this repository or mirror."
        )
    if isinstance(record, RepoFolder):
        return Listed(name, 0, "")
    checksum = f"sha256:{record.lfs.sha256}" if record.lfs else f"git:{record.blob_id}"
    if "*" in checksum:  # how the Hub hides a checksum from those without access
        raise CleanmixError(_gated(repo))
    if not re.fullmatch(r"sha256:[0-9a-f]{64}|git:[0-9a-f]{40}", checksum):
        raise CleanmixError(f"The listing of {repo} has no checksum for {name}. Check HF_ENDPOINT.")
    return Listed(name, record.size, checksum)


def _explain(error: Exception, repo: Repo, name: str = "") -> str:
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
    if isinstance(error, errors.FileMetadataError):
        return _not_the_hubs(repo)
    if not isinstance(error, _BROKEN):
        return f"The request for {what} failed ({_scrub(error)}). Run again."
    how = "stalled" if isinstance(error, httpx.TimeoutException) else "broke off"
    return f"The Hub's reply for {what} {how} on every try. Run again."


def _not_the_hubs(repo: Repo) -> str:
    return (
        f"The reply about {repo} is not the Hub's. Check HF_ENDPOINT, "
        "and whether a proxy or a sign-in page is in the way."
    )


def _gated(repo: Repo) -> str:
    page = f"{_host()}/{'datasets/' if repo.kind == 'dataset' else ''}{repo.name}"
    return f"{repo.name} is gated. Accept its terms at {page}, then {_LOG_IN}."


def _refusal(error: errors.HfHubHTTPError, repo: Repo, what: str) -> str:
    status = error.response.status_code
    said = f" ({_scrub(error.server_message)})" if error.server_message else ""
    # A gated repository is a kind of missing one to the client, so it comes first.
    if isinstance(error, errors.GatedRepoError):
        return _gated(repo)
    if isinstance(error, errors.DisabledRepoError):
        return f"{repo.name} has been disabled on the Hub. Name another copy of it."
    if isinstance(error, errors.RepositoryNotFoundError):
        return (
            f"The Hub has no {repo.kind} named {repo.name}, or it is private. "
            f"Check the spelling; for a private one, {_LOG_IN}."
        )
    if isinstance(error, errors.RevisionNotFoundError) and repo.revision == CONVERSION:
        return (
            f"The Hub has not converted {repo.name} to Parquet, and no longer converts datasets "
            "that have a loading script. Name a copy that has data files."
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
    if status == 400 and error.response.request.url.host != urlsplit(constants.ENDPOINT).hostname:
        return (
            f"The Hub's file store refused {what} with status 400, as it does for a very large "
            f"file over plain HTTP. {_USE_XET}"
        )
    if status == 402:
        return (
            f"The Hub will not serve {what}, because a quota is used up{said}. Trying again "
            "does not help: see the billing page of the account, or name another copy."
        )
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
    text = re.sub(r"(https?://[^\s?]+)\?\S+", r"\1", text)  # the query of an address may sign it
    return " ".join(text.split())[:200]

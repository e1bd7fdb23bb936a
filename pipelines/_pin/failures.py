"""One message for each way that a request to the Hub fails, each with its remedy."""

from urllib.parse import urlsplit

from huggingface_hub import constants, errors, get_token
from huggingface_hub.utils import httpx

from pipelines._pin.records import Repo, is_commit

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

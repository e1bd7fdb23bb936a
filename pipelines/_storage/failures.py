"""What to tell the user when a request to the Hub has failed for good."""

import re
from urllib.parse import urlsplit

from huggingface_hub import constants, errors, get_token
from huggingface_hub.utils import httpx

from pipelines._storage.files import CONVERSION, Repo, is_commit

_USE_XET = "Run `pip install hf_xet`, and unset HF_HUB_DISABLE_XET."
_LOG_IN = "run `hf auth login` or set HF_TOKEN"
_AGAIN = "run the same command again"
_REMEDIES = {
    401: f"Your token may be missing, expired or too narrow: {_LOG_IN}.",
    402: "A quota is used up. Trying again does not help: see the account's billing page.",
    403: f"Your token may be missing, expired or too narrow: {_LOG_IN}.",
    404: "Check the repository's name, and that your token has access to it.",
    412: f"Something else wrote there meanwhile. Once that has ended, {_AGAIN}.",
    429: f"That is its rate limit. Wait, or {_LOG_IN}.",
}


def of_reading(error: Exception, repo: Repo, name: str = "") -> str:
    what = f"{name} of {repo}" if name else str(repo)
    match error:
        case errors.OfflineModeIsEnabled():
            return (
                f"{what} is not in the cache, and HF_HUB_OFFLINE keeps this run offline. "
                "Run once with the network, and the same cache."
            )
        case httpx.ConnectError() | httpx.ConnectTimeout() | httpx.ProxyError():
            server = error.request.url.netloc.decode()  # large files lie on another than the Hub
            return (
                f"{what} is not in the cache, and {server} cannot be reached ({scrub(error)}). "
                "Check the network; only what is already cached works offline."
            )
        case errors.GatedRepoError():  # before its base class, RepositoryNotFoundError
            return gated(repo)
        case errors.RepositoryNotFoundError():
            return (
                f"The Hub has no {repo.kind} named {repo.name}, or it is private. "
                f"Check the spelling; for a private one, {_LOG_IN}."
            )
        case errors.RevisionNotFoundError():
            return f"{repo.name} has no revision {repo.revision!r}. {_other_revision(repo)}"
        case errors.HfHubHTTPError() if name and error.response.status_code == 400:
            return f"{what} got status 400, as a very large file does over plain HTTP. {_USE_XET}"
    return of_request(error, what)


def of_request(error: Exception, what: str) -> str:
    match error:
        case errors.HfHubHTTPError():
            status = error.response.status_code
            said = f" ({scrub(error.server_message)})" if error.server_message else ""
            verb = "denied access to" if status == 403 else "refused"
            remedy = _REMEDIES.get(status, f"To go on, {_AGAIN}.")
            return f"The Hub {verb} {what} with status {status}{said}. {remedy}"
        case httpx.TimeoutException():
            return f"The Hub's reply for {what} stalled on every try. To go on, {_AGAIN}."
    return (
        f"The request for {what} at {host()} failed ({scrub(error)}). To go on, {_AGAIN}. If it "
        "fails again, check HF_ENDPOINT, and whether a proxy or a sign-in page is in the way."
    )


def gated(repo: Repo) -> str:
    page = f"{host()}/{'datasets/' if repo.kind == 'dataset' else ''}{repo.name}"
    return f"{repo.name} is gated. Accept its terms at {page}, then {_LOG_IN}."


def _other_revision(repo: Repo) -> str:
    if repo.revision == CONVERSION:
        return f"The Hub has not converted {repo.name} to Parquet. Name a copy with data files."
    if is_commit(repo.revision):
        return "If its history was rewritten, name another or run `datatrove lock --update`."
    return "Name a branch, a tag or a commit that it has."


def host() -> str:
    """The endpoint, less any password written into it."""
    address = urlsplit(constants.ENDPOINT)
    return address._replace(netloc=address.netloc.rpartition("@")[2]).geturl()


def scrub(said: object) -> str:
    token = get_token()
    text = str(said).replace(token, "<token>") if token else str(said)
    text = re.sub(r"(https?://[^\s?]+)\?\S+", r"\1", text)  # the query of an address may sign it
    return " ".join(text.split())[:200]

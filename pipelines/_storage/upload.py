"""One commit of a report to a dataset repository. Sending the same report again makes none."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from huggingface_hub import CommitOperationAdd, HfApi, constants, errors, get_session, get_token

from pipelines._errors import CleanmixError
from pipelines._storage import client
from pipelines._storage.card import CARD, START, card_with
from pipelines._storage.client import explain_upload
from pipelines._storage.files import Repo


@dataclass(frozen=True)
class Uploaded:
    files: dict[str, bytes]
    changed: bool
    private: bool
    commit: str
    url: str


def upload(name: str, report: dict[str, bytes], *, private: bool) -> Uploaded:
    if not get_token():
        raise CleanmixError(
            f"Publishing needs a token that may write to {name}. "
            "Run `hf auth login`, or set HF_TOKEN."
        )
    client.check_token()
    repo = Repo("dataset", name, "main")
    attempt = partial(_commit, name, report, private)
    try:
        with _patience_limited():
            return client.persist(attempt, repo, threading.Event(), explain=explain_upload)
    except CleanmixError:
        raise
    except (ValueError, RuntimeError, OSError) as error:  # a refused card, or a failed transfer
        raise CleanmixError(explain_upload(error, repo)) from None


def _commit(name: str, report: dict[str, bytes], private: bool) -> Uploaded:
    api = HfApi(endpoint=constants.ENDPOINT, library_name="cleanmix")
    try:
        info = api.dataset_info(name)
    except errors.RepositoryNotFoundError:
        api.create_repo(name, repo_type="dataset", private=private or None, exist_ok=True)
        info = api.dataset_info(name)
    if private and not info.private:
        raise CleanmixError(
            f"{name} exists and is public, so nothing was sent. "
            "Make it private in its settings, or name another repository."
        )
    present = {sibling.rfilename for sibling in info.siblings or ()}
    card = _read_card(Repo("dataset", name, info.sha or "main")) if CARD in present else b""
    if START not in card and (taken := sorted(present & report.keys())):
        raise CleanmixError(
            f"{name} has a {taken[0]} that its card does not show to be cleanmix's, so nothing "
            "was sent. Delete that file there, or name another repository."
        )
    files = {CARD: card_with(report["report.md"], card), **report}
    made = api.create_commit(
        name,
        [CommitOperationAdd(path, content) for path, content in files.items()],
        repo_type="dataset",
        commit_message="Publish the benchmark overlap report",
        parent_commit=info.sha,  # so that an edit to the card made meanwhile is not lost
    )
    return Uploaded(files, made.oid != info.sha, bool(info.private), made.oid, made.commit_url)


def _read_card(repo: Repo) -> bytes:
    with client.open_file(repo, CARD, 0) as (_, chunks):
        return b"".join(chunks)


@contextmanager
def _patience_limited() -> Iterator[None]:
    """The client's upload calls take no timeout, and its session has none."""
    session = get_session()
    usual, session.timeout = session.timeout, client.SILENCE_SECONDS
    try:
        yield
    finally:
        session.timeout = usual

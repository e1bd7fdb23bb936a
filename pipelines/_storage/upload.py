"""What every upload to a dataset repository does, and the one commit that publishes a report.

On the card, the text between two marks is ours, and the rest is the user's. huggingface_hub is
imported only to send, so that a dry run stays light.
"""

import re
import tempfile
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pipelines._errors import CleanmixError
from pipelines._storage.files import Repo

if TYPE_CHECKING:
    from huggingface_hub import DatasetInfo

T = TypeVar("T")

CARD = "README.md"
START = b"<!-- cleanmix: `decontam publish` rewrites the text from here -->"
END = b"<!-- cleanmix: to here -->"

# Without `configs`, the Hub's viewer would take the JSON files for data too.
_HEADER = b"""\
---
pretty_name: Benchmark overlap report
tags:
- decontamination
- cleanmix
configs:
- config_name: hits
  data_files: hits.parquet
---
"""
_FILES = b"""\
## Files

| File | Holds |
|---|---|
| `report.html` | This report as a page with charts and a list of hits. Download it to open it. |
| `report.md`, `report.json` | This report as text and as data. |
| `hits.parquet` | A row for each document, eval item and rule that matched. |
| `clean.json` | For each eval set, the items that no source touches. |
"""


@dataclass(frozen=True)
class Uploaded:
    files: dict[str, bytes]
    changed: bool
    private: bool
    commit: str
    url: str


@dataclass(frozen=True)
class CardSection:
    """A command's part of a card. `header` starts a card where there is none."""

    header: bytes
    start: bytes
    text: bytes
    end: bytes

    def put_in(self, card: bytes | None) -> bytes:
        """In place of the earlier text, or else at the end."""
        before, _, rest = (card or self.header).partition(self.start)
        _, closed, after = rest.rpartition(self.end)
        section = b"\n\n".join((self.start, self.text.strip(), self.end))
        # Where the closing mark was deleted, nothing says which of the text is ours to replace.
        return before.rstrip() + b"\n\n" + section + (after if closed else b"\n" + after)


def card_with(report: bytes, card: bytes | None = None) -> bytes:
    return CardSection(_HEADER, START, report.strip() + b"\n\n" + _FILES, END).put_in(card)


def upload(name: str, report: dict[str, bytes], *, private: bool) -> Uploaded:
    """The same report makes no second commit."""
    return sending(name, partial(_commit, name, report, private))


def require_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII):
        raise CleanmixError(f"{name!r} is not a repository's name. Write it as owner/name.")


def sending(name: str, attempt: Callable[[], T]) -> T:
    """Run calls that write to the repository. They must be safe to run again."""
    from huggingface_hub import get_session, get_token
    from huggingface_hub.utils import disable_progress_bars

    from pipelines._storage import client

    if not get_token():
        raise CleanmixError(
            f"Uploading needs a token that may write to {name}. "
            "Run `hf auth login`, or set HF_TOKEN."
        )

    def transfer() -> T:
        try:
            return attempt()
        except RuntimeError as error:  # how the client reports any failure to send a large file
            raise client.TransferError(error.__cause__ or error) from None

    explain = partial(client.explain_upload, repo=Repo("dataset", name, "main"))
    # The client sends large files from threads of its own, where `persist` sets no timeout.
    session = get_session()
    usual, session.timeout = session.timeout, client.SILENCE_SECONDS
    try:
        with disable_progress_bars():
            return client.persist(transfer, threading.Event(), explain)
    except CleanmixError:
        raise
    except (ValueError, OSError) as error:  # a refused card, or a file that cannot be read
        raise CleanmixError(explain(error)) from None
    finally:
        session.timeout = usual


def open_repository(name: str, private: bool, remedy: str = "") -> "DatasetInfo":
    """Makes it if need be. `remedy` says how to allow a public one."""
    from huggingface_hub import errors

    from pipelines._storage import client

    api = client.api()
    try:
        info = api.dataset_info(name)
    except errors.RepositoryNotFoundError:
        api.create_repo(name, repo_type="dataset", private=private or None, exist_ok=True)
        info = api.dataset_info(name)
    if private and not info.private:
        raise CleanmixError(
            f"{name} exists and is public, so nothing was sent. "
            f"Make it private in its settings, or name another repository.{remedy}"
        )
    return info


def refuse_taken(name: str, paths: Iterable[str]) -> None:
    if taken := sorted(paths):
        raise CleanmixError(
            f"{name} has a {taken[0]} that cleanmix did not put there, so nothing was sent. "
            "Delete that file there, or name another repository."
        )


def read_card(repo: Repo) -> bytes:
    from pipelines._storage import client

    with tempfile.TemporaryDirectory() as scratch:
        return client.download(repo, CARD, Path(scratch), threading.Event()).read_bytes()


def _commit(name: str, report: dict[str, bytes], private: bool) -> Uploaded:
    from huggingface_hub import CommitOperationAdd

    from pipelines._storage import client

    info = open_repository(name, private)
    present = {sibling.rfilename for sibling in info.siblings or ()}
    card = read_card(Repo("dataset", name, info.sha or "main")) if CARD in present else b""
    if START not in card:
        refuse_taken(name, present & report.keys())
    files = {CARD: card_with(report["report.md"], card), **report}
    made = client.api().create_commit(
        name,
        [CommitOperationAdd(path, content) for path, content in files.items()],
        repo_type="dataset",
        commit_message="Publish the benchmark overlap report",
        parent_commit=info.sha,  # so that an edit to the card made meanwhile is not lost
    )
    return Uploaded(files, made.oid != info.sha, bool(info.private), made.oid, made.commit_url)

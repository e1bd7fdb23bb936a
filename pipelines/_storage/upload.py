"""One commit of a report and its card to a dataset repository. The same report makes no second.

On the card, the text between two marks is ours, and the rest is the user's. huggingface_hub is
imported only to send, so that a dry run stays light.
"""

import tempfile
import threading
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pipelines._errors import CleanmixError
from pipelines._storage.files import Repo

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


def card_with(report: bytes, card: bytes | None = None) -> bytes:
    """`card`, or a new one, with this report in place of the earlier one or else at the end."""
    before, _, rest = (card or _HEADER).partition(START)
    _, closed, after = rest.rpartition(END)
    section = b"\n\n".join((START, report.strip(), _FILES.strip(), END))
    # Where the closing mark was deleted, nothing says which of the text is ours to replace.
    return before.rstrip() + b"\n\n" + section + (after if closed else b"\n" + after)


def upload(name: str, report: dict[str, bytes], *, private: bool) -> Uploaded:
    from huggingface_hub import get_session, get_token
    from huggingface_hub.utils import disable_progress_bars

    from pipelines._storage import client

    if not get_token():
        raise CleanmixError(
            f"Publishing needs a token that may write to {name}. "
            "Run `hf auth login`, or set HF_TOKEN."
        )
    explain = partial(client.explain_upload, repo=Repo("dataset", name, "main"))
    # The client sends large files from threads of its own, where `persist` sets no timeout.
    session = get_session()
    usual, session.timeout = session.timeout, client.SILENCE_SECONDS
    try:
        with disable_progress_bars():
            commit = partial(_commit, name, report, private)
            return client.persist(commit, threading.Event(), explain)
    except CleanmixError:
        raise
    except (ValueError, RuntimeError, OSError) as error:  # a refused card, or a failed transfer
        raise CleanmixError(explain(error)) from None
    finally:
        session.timeout = usual


def _commit(name: str, report: dict[str, bytes], private: bool) -> Uploaded:
    from huggingface_hub import CommitOperationAdd, errors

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
    from pipelines._storage import client

    with tempfile.TemporaryDirectory() as scratch:
        return client.download(repo, CARD, Path(scratch), threading.Event()).read_bytes()

"""The card of a dataset repository, and the one commit that publishes a report.

On the card, the text between two marks is ours, and the rest is the user's.
"""

import re
from dataclasses import dataclass

from pipelines._errors import CleanmixError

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
    from pipelines._storage.remote import Remote  # loads huggingface_hub

    remote = Remote(name, private)
    if START not in (card := remote.read(CARD)):
        remote.refuse_to_replace(remote.files().keys() & report.keys())
    files = {CARD: card_with(report["report.md"], card), **report}
    remote.change("Publish the benchmark overlap report", files)
    return Uploaded(files, remote.changed, remote.private, remote.commit, remote.url)


def require_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII) or "--" in name or ".." in name:
        raise CleanmixError(f"{name!r} is not a repository's name. Write it as owner/name.")

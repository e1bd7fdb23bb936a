"""The card of a published report. Ours is the text between two marks; the rest is the user's."""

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


def card_with(report: bytes, card: bytes | None = None) -> bytes:
    """`card`, or a new one, with this report in place of the earlier one or else at the end."""
    before, _, rest = (card or _HEADER).partition(START)
    _, closed, after = rest.rpartition(END)
    section = b"\n\n".join((START, report.strip(), _FILES.strip(), END))
    # Where the closing mark was deleted, nothing says which of the text is ours to replace.
    return before.rstrip() + b"\n\n" + section + (after if closed else b"\n" + after)

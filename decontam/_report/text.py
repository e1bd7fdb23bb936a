"""Make a user's text safe to put on a terminal. One regex pass, and no import to pay for."""

import re

# C0 and C1 controls, bidirectional controls, line and paragraph separators, lone surrogates.
_HIDDEN = "\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_IN_TEXT = re.compile(f"[{_HIDDEN}]")
_IN_LINE = re.compile(f"[\t\n{_HIDDEN}]")


def plain(text: str) -> str:
    """`text` with control and bidi characters spelled out. Newlines and tabs stay."""
    return _IN_TEXT.sub(_spell, text)


def one_line(text: str) -> str:
    """As `plain`, for a name or a table cell: newlines and tabs are spelled out too."""
    return _IN_LINE.sub(_spell, text)


def _spell(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode("ascii")

"""The look of a result in the terminal. A user's text goes through `cell`, and stays text."""

import re
from collections.abc import Mapping
from decimal import Decimal

from rich import box
from rich.table import Column, Table
from rich.text import Text

from decontam._report.text import one_line


def new_table(*headers: str, texts: tuple[int, ...] = (0,)) -> Table:
    """The columns numbered in `texts` hold words and may wrap. The others hold figures."""
    columns = (
        Column(name, overflow="fold")
        if number in texts
        else Column(name, justify="right", no_wrap=True)
        for number, name in enumerate(headers)
    )
    return Table(
        *columns, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), pad_edge=False, show_edge=False
    )


def cell(value: object) -> Text:
    return Text(one_line(str(value)))


def to_paste(line: str) -> Text:
    """Never wrapped, since a line break would spoil it."""
    return Text(line, no_wrap=True, overflow="ignore")


def toml_text(text: str) -> str:
    """In quotes, and with nothing that a terminal would act on."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    spelled = (each if each.isprintable() else f"\\U{ord(each):08X}" for each in escaped)
    return '"' + "".join(spelled) + '"'


def toml_table(shares: Mapping[str, Decimal]) -> str:
    keys = (name if re.fullmatch(r"[\w-]+", name, re.ASCII) else toml_text(name) for name in shares)
    pairs = (f"{key} = {share:f}" for key, share in zip(keys, shares.values(), strict=True))
    return f"{{ {', '.join(pairs)} }}"


def percent(share: float) -> str:
    return f"{share:.2%}" if share >= 0.001 or not share else f"{share * 100:.2g}%"


def short(count: float, units: tuple[str, ...] = ("", "K", "M", "B", "T")) -> str:
    """Three significant digits, as in 7.13B."""
    for unit in units[:-1]:
        if count < 999.5:
            return f"{count:.3g}{unit}"
        count /= 1000
    return f"{count:.3g}{units[-1]}" if count < 999.5 else f"{count:,.0f}{units[-1]}"


def size(count: float) -> str:
    return short(count, (" B", " kB", " MB", " GB", " TB"))


def files_drawn(counts: Mapping[str, tuple[int, int]]) -> str:
    """From each source's files that a mix draws on, and those that it has."""
    each = (f"{name} {drawn:,} of {listed:,}" for name, (drawn, listed) in counts.items())
    return f"Files drawn on: {', '.join(each)}."

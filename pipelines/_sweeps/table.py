"""Runs as CSV: one on each row, with the columns `share.NAME` and `loss.NAME`."""

import csv
import io
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from decontam._report.text import one_line
from pipelines._errors import CleanmixError, about
from pipelines._sweeps.regression import checked_shares
from pipelines._sweeps.results import RunResults, SweepResults

_MOST_BYTES = 20 * 10**6
_HEADER = re.compile(r"(?i)\b(share|loss)\.\S")


def table_of(sweep: SweepResults) -> str:
    """A result that a run lacks is an empty cell."""
    results = list(dict.fromkeys(name for run in sweep.runs for name in run.results))
    header = ["run", *(f"share.{n}" for n in sweep.centre), *(f"loss.{n}" for n in results)]
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(map(one_line, header))
    for run in sweep.runs:
        shares = (run.shares.get(name, 0) for name in sweep.centre)
        writer.writerow([one_line(run.name), *shares, *map(run.results.get, results)])
    return text.getvalue()


def read_table(path: Path) -> SweepResults:
    """Nothing caps a share, and the mean of the runs' shares is the centre."""
    with about(str(path)):
        (_, header), *rows = _rows(path)
        sources, losses = _columns(header, "share"), _columns(header, "loss")
        if not rows:
            raise CleanmixError("it has a header, and no run.")
        names, shares, results = [], [], []
        for line, row in rows:
            names.append(name := f"line {line}")
            if len(row) != len(header):
                raise CleanmixError(f"{name} has {len(row)} cells, and the header {len(header)}.")
            cells = dict(zip(header, row, strict=True))
            shares.append([_number(cells, column, name) for column in sources.values()])
            filled = {key: column for key, column in losses.items() if cells[column]}
            results.append({key: _number(cells, column, name) for key, column in filled.items()})
        fractions = checked_shares(shares, names)
    tables = (dict(zip(sources, row, strict=True)) for row in fractions.tolist())
    return SweepResults(
        like="",
        centre=dict(zip(sources, fractions.mean(axis=0).tolist(), strict=True)),
        largest=dict.fromkeys(sources, 1.0),
        runs=tuple(map(RunResults, names, tables, results)),
        others=0,
    )


def _rows(path: Path) -> list[tuple[int, list[str]]]:
    """From the header on, those that are not blank, each with its line."""
    if not path.is_file():
        raise CleanmixError("there is no such file.")
    if path.stat().st_size > _MOST_BYTES:
        raise CleanmixError(f"a table of runs may have at most {_MOST_BYTES // 10**6} MB.")
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = list(file)
        # A title, or Excel's "sep=;", may come first.
        above = next((n for n, line in enumerate(lines) if _HEADER.search(line)), 0)
        mark = max(",;\t", key="".join(lines[above : above + 1]).count)
        if mark == ";":  # as spreadsheets save it where a half is 0,5
            lines[above + 1 :] = (line.replace(",", ".") for line in lines[above + 1 :])
        reader = csv.reader(lines[above:], delimiter=mark, skipinitialspace=True)
        rows = [(above + reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except (UnicodeDecodeError, csv.Error) as error:
        raise CleanmixError(f"it is not CSV in UTF-8 ({error}). Save it as that.") from None
    return [(line, row) for line, row in rows if any(row)] or [(1, [])]


def _columns(header: list[str], kind: str) -> dict[str, str]:
    """The columns of one kind, by the name that follows the dot."""
    columns = [each for each in header if each.lower().startswith(f"{kind}.")]
    names = [each.partition(".")[2].strip() for each in columns]
    if len(header) == 1 or not columns:
        raise CleanmixError(
            f"it has no column {kind}.NAME. Its first line must name a column share.NAME for each "
            "source and loss.NAME for each result, with commas between them, and it is "
            f"{','.join(header)[:100]!r}."
        )
    for name, count in Counter(names).items():
        if count > 1:
            raise CleanmixError(one_line(f"it has {count} columns {kind}.{name}. Keep one."))
    return dict(zip(names, columns, strict=True))


def _number(cells: Mapping[str, str], column: str, run: str) -> float:
    """A spreadsheet saves a cell as it shows it, which may be as a percentage."""
    cell = cells[column]
    try:
        number = float(cell.removesuffix("%")) / (100 if cell.endswith("%") else 1)
    except ValueError:
        number = np.nan
    if not np.isfinite(number):
        raise CleanmixError(
            f"{one_line(column)} is {cell[:40]!r} on {run}. Write a finite number, such as 0.25, "
            "or delete that line."
        )
    return number

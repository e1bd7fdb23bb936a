"""`decontam show`: the text behind hits. Reads the eval sets and the documents shown, no more."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from rich.console import Console, RenderableType
from rich.text import Text

from decontam._arrays import Mask, distinct
from decontam._report.duplicates import Duplicate, least_alike, read_duplicates
from decontam._report.evidence import CONTEXT, Match, best_found, read_matches, similar_found
from decontam._report.hits import Hits, open_hits
from decontam._report.public_names import public_names, renamed
from decontam._report.terminal import render_duplicates, render_match
from decontam._report.text import counted
from pipelines._built.texts import open_origin
from pipelines._errors import CleanmixError, did_you_mean
from pipelines._findings.stored import open_findings
from pipelines._folders import find_findings


@dataclass(frozen=True)
class ShowResult:
    """The first `matches` of `total` pairs of a document and an item."""

    total: int
    matches: tuple[Match, ...]
    duplicates: tuple[Duplicate, ...] | None = None  # in place of matches, if those were asked for

    def __rich_console__(self, console: Console, *_: object) -> Iterator[RenderableType]:
        beside = console.is_terminal and console.width >= 80
        if self.duplicates is not None:
            yield from render_duplicates(self.duplicates, self.total, beside)
            return
        for match in self.matches:
            yield from render_match(match, beside)
            yield Text()
        pairs = f"{counted(self.total, 'pair')} of a document and an item"
        if len(self.matches) < self.total:
            yield Text(f"{len(self.matches):,} of {pairs}. Use --limit for more.")
        else:
            yield Text(f"{pairs}." if self.total else "No hit matches.")


def show(
    mix: str | None = None,
    *,
    out: str | Path = "out",
    cache: str | Path | None = None,
    recipe: str | Path | None = None,
    source: str | None = None,
    file: str | None = None,
    row: int | None = None,
    eval: str | None = None,
    item: int | None = None,
    rule: str | None = None,
    phrase: str | None = None,
    duplicates: bool = False,
    limit: int = 5,
    context: int = CONTEXT,
    trust_code: bool = False,
) -> ShowResult:
    """Items beside the documents that hit them, highest coverage first, with the match marked.

    The filters are the columns of hits.parquet; `phrase` is an id from the report, or its start.
    `context` is the number of characters to keep on each side of the match. With `duplicates`,
    removed documents are shown beside the copies that were kept, the least alike first.
    """
    if limit < 1 or context < 0:
        raise CleanmixError("--limit must be 1 or more, and --context 0 or more.")
    folder = find_findings(Path(out), mix)
    findings = open_findings(folder)
    origin = partial(open_origin, folder, findings, cache, trust_code, recipe)
    own_names = {public: name for name, public in public_names(findings).items()}
    given = {"source": source, "file": file, "row": row, "eval": eval, "item": item}
    filters = renamed({key: each for key, each in given.items() if each is not None}, own_names)
    if duplicates:
        if (eval, item, rule, phrase) != (None,) * 4:
            raise CleanmixError(
                "--duplicates goes only with the filters --source, --file and --row."
            )
        if findings.duplicates is None:
            raise CleanmixError(
                f"No duplicate was looked for in {folder}. Add a [[dedup]] table to the recipe, "
                "or scan with --dedup."
            )
        if source is not None and filters["source"] not in findings.sources:
            raise CleanmixError(
                f"--source: {source!r} was not read. {did_you_mean(source, findings.sources)}"
            )
        pairs = least_alike(findings.duplicates, filters)
        shown = read_duplicates(pairs[:limit], origin().pieces, context) if len(pairs) else ()
        return ShowResult(len(pairs), (), shown)
    hits = open_hits(findings)
    similar = findings.similar if rule == "similar" and phrase is None else None
    files = {hit.file for each in similar.sources.values() for hit in each.hits} if similar else ()
    names = hits.names | {"file": (*hits.names["file"], *sorted(files))}
    wanted = _of_phrase(hits, phrase) if phrase is not None else np.ones(len(hits), np.bool_)
    for key, value in (filters | ({} if rule is None else {"rule": rule})).items():
        if key not in names:
            wanted &= getattr(hits, key) == value
        elif (name := str(value)) in names[key]:
            wanted &= hits.having(key, [name])
        else:
            raise CleanmixError(f"--{key}: no hit has {name!r}. {did_you_mean(name, names[key])}")
    if similar:
        total = len(found := similar_found(similar, filters))
    else:
        total, found = best_found(hits, np.flatnonzero(wanted), limit)
    return ShowResult(total, read_matches(found[:limit], origin(), context) if total else ())


def _of_phrase(hits: Hits, phrase: str) -> Mask:
    if not 1 <= len(phrase) <= 16 or phrase.lower().strip("0123456789abcdef"):
        raise CleanmixError(f"--phrase is {phrase!r}. Give a phrase's id from the report.")
    wanted: Mask = hits.phrase >> np.uint64(64 - 4 * len(phrase)) == int(phrase, 16)
    if (count := len(distinct(hits.phrase[wanted].view(np.int64)))) > 1:
        raise CleanmixError(f"--phrase: {count:,} ids start with {phrase}. Give more of it.")
    return wanted

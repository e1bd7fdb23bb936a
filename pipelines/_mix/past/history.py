"""The frozen steps that a changed recipe goes on from: what they served, and what they held.

What they served takes one pass over their traces. Their shards are read only to look for the items
of new eval sets, or by new rules.
"""

import json
import os
import secrets
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Self

import numpy as np

from decontam._report.findings import EvalFindings, Findings, Held, Span
from decontam._report.hits import open_hits
from decontam._report.schema import exact_rules
from pipelines._errors import CleanmixError
from pipelines._findings.stored import open_findings
from pipelines._mix.details import details_of
from pipelines._mix.past.served_files import ServedFiles
from pipelines._mix.past.traces import add_trace, shard_traces
from pipelines._mix.recipe_copy import built_recipe, special_tokens
from pipelines._mix.rescan.judge import VALIDATION_STEP, Case, Judge, Scanning, judge_chain
from pipelines._mix.rows import served_in, with_spans
from pipelines._mix.validation import read_validation
from pipelines._recipe.chain import SizedMix, sources_read
from pipelines._recipe.model import ALGORITHM
from pipelines._runtime.tasks import Workers
from pipelines._stages.basics import BASICS, BasicsStage
from pipelines._stages.tokens import TOKENS
from pipelines._stages.validation import ValidationDocument
from pipelines._streams.order import units_in_order
from pipelines._streams.past import Past
from pipelines._streams.served import Served
from pipelines._streams.validation import file_keys
from pipelines._workspace import Workspace
from shards._open import OpenMix, open_chain
from shards._tokenizer import TOKENIZER_FILE, token_names

# The tables of a tokenizer.json that decide ids.
_ENCODING = ("normalizer", "pre_tokenizer", "model")


@dataclass(frozen=True)
class History:
    mixes: tuple[OpenMix, ...]  # each without the steps past its branch

    @classmethod
    def of(cls, folder: Path, steps: int) -> Self:
        """So many steps of this mix, and the mixes before it."""
        *earlier, last = open_chain(folder)
        return cls(tuple(each.served() for each in (*earlier, replace(last, steps=steps))))

    @classmethod
    def before(cls, out: Path, mix: SizedMix) -> Self | None:
        return cls.of(out / mix.branch.mix, mix.after_step) if mix.branch else None

    @property
    def last(self) -> OpenMix:
        return self.mixes[-1]

    def cursors(self) -> dict[str, int]:
        """Of each source that has been served."""
        spans = (own for _, own in with_spans(served_in(self.mixes)))
        return {source: span.stop for own in spans for source, span in own.items()}

    def past(
        self, workspace: Workspace, chain: Sequence[SizedMix]
    ) -> tuple[Past, list[ServedFiles]]:
        """For the sources that `chain` reads. Refuses what would make their documents unknown."""
        _require_same_tokenizer(workspace, self.last)
        validation, recipe = self.validation(workspace), workspace.recipe
        read, kept = sources_read(recipe, chain), {each.source for each in validation}
        if any(
            own.validation_documents for name, own in recipe.sources.items() if name not in kept
        ):
            read = list(recipe.sources)  # any of them may have served a copy of a new one
        sources, files = defaultdict[str, Served](Served), list[ServedFiles]()
        for mix in self.mixes:
            files.append(ServedFiles(workspace, mix.folder, mix.manifest, chain, read))
            for each in shard_traces(mix):
                add_trace(workspace, sources, each, files[-1])
        served = {name: each for name, each in sources.items() if name in read}
        return Past(served, validation), files

    def used_up(self, name: str, served: Served, listing: object, supply: int) -> int:
        """An estimate for `plan`, in the tokens that the source has now.

        A filter takes as much of what was served as of the rest. So with the same files, the
        same part of the source is used up.
        """
        for details in (details_of(mix.manifest) for mix in reversed(self.mixes)):
            for each in details.summary:
                if each.name == name and each.epochs and each.served:
                    if details.inputs[f"sources.{name}"].get("listing") != listing:
                        return served.epoch * supply + served.tokens
                    return round(supply * each.epochs * served.position / each.served)
        return served.position

    def spans(self, evals: Mapping[str, EvalFindings]) -> tuple[Span, ...]:
        """`evals` are the present ones."""
        spans, firsts = [], accumulate((mix.steps for mix in self.mixes), initial=0)
        for mix, first in zip(self.mixes, firsts, strict=False):
            then = open_findings(mix.folder)
            same = [n for n in evals if n in then.evals and _protected(then.evals[n], evals[n])]
            place = mix.manifest.name, first, mix.steps
            spared = tuple(name for name, each in then.sources.items() if each.audit_only)
            spans.append(Span(*place, then.rules, tuple(same), then.algorithm, spared))
        return tuple(spans)

    def held(self, workspace: Workspace, workers: Workers) -> tuple[Held, ...]:
        """The items of the present eval sets that these steps touch."""
        then, sources = open_findings(self.last.folder), workspace.recipe.sources
        spared = {name for name, each in then.sources.items() if each.audit_only}
        still = {name for name in spared if name not in sources or sources[name].audit_only}
        index = details_of(self.last.manifest).inputs.get("index")
        if index == workspace.evals.stage.key and spared == still:
            return (*then.held, *_kept_hits(then, self.cursors().keys()))
        spared = still | {name for name, each in sources.items() if each.audit_only}
        found = (each for each in self.scanned(workspace, workers) if each.step != VALIDATION_STEP)
        return tuple(replace(each, leak=False) if each.source in spared else each for each in found)

    def scanned(self, workspace: Workspace, workers: Workers, first: int = 0) -> list[Held]:
        """From the shards, since their files may have been removed or be prepared otherwise now.

        The validation documents are scanned too.
        """
        if not (index := workspace.evals.build_index()):
            return []
        steps = range(first, sum(mix.steps for mix in self.mixes))
        case = replace(self._case(workspace, index), steps=steps)
        found = sorted(judge_chain(case, workers).items.items())
        return [Held(name, item, source, step, leak) for (name, item, source, leak), step in found]

    def _case(self, workspace: Workspace, *index_keys: str) -> Case:
        folder, files = self.last.folder.absolute(), workspace.tokens.files
        scanning = Scanning(
            cache=workspace.cache.folder.absolute(),
            index_keys=index_keys,
            later=(),
            tokenizer=files if files and files.code else folder / TOKENIZER_FILE,
            audit_only=frozenset(),
            special=special_tokens(each.folder for each in self.mixes),
        )
        return Case(secrets.token_hex(8), folder, scanning, frozenset())

    def validation(self, workspace: Workspace) -> list[ValidationDocument]:
        documents = read_validation(self.last, Judge(self._case(workspace)).texts)
        if any(not each.file for each in documents):
            return _with_rows(documents, workspace, self.last.folder)
        return documents


def past_before(workspace: Workspace, out: Path, chain: Sequence[SizedMix]) -> Past:
    history = History.before(out, chain[0])
    return history.past(workspace, chain)[0] if history else Past()


def _with_rows(
    documents: list[ValidationDocument], workspace: Workspace, folder: Path
) -> list[ValidationDocument]:
    """An earlier release stored only their tokens. So they are sought as its recipe read them."""
    then, findings = workspace.with_sources(built_recipe(folder).sources), open_findings(folder)
    for source in sorted({each.source for each in documents if not each.file}):
        lacking = {
            e.tokens: n for n, e in enumerate(documents) if e.source == source and not e.file
        }
        with suppress(CleanmixError):  # its files are gone, and so cannot be trained on
            tables, rows_left = then.tables(source), findings.sources[source].rows
            for unit in units_in_order(tables.catalog):
                table = tables.computed(unit, [BasicsStage(), then.tokens])
                files, rows = unit.row_map.of(table[BASICS]["rows"])
                keys = list(file_keys(unit, then.files))
                for at, tokens in enumerate(table[TOKENS]["hashes"].tolist()):
                    if (number := lacking.pop(tokens, None)) is not None:
                        file, key = unit.row_map.files[files[at]], keys[files[at]]
                        place = {"part": unit.part, "file": file, "row": int(rows[at])}
                        documents[number] = replace(documents[number], **place, file_key=key)
                if not lacking or (rows_left := rows_left - max(unit.rows, len(rows))) <= 0:
                    break
    return documents


def _protected(then: EvalFindings, now: EvalFindings) -> bool:
    """Whether documents were dropped for the items that the set has now."""
    same_fields = then.fields in ({}, now.fields)  # the oldest findings have none
    return (then.pins, then.items) == (now.pins, now.items) and same_fields and not then.audit_only


def _kept_hits(findings: Findings, sources: Collection[str]) -> list[Held]:
    """Of the documents that were read and kept, of which some may not have been served."""
    hits = open_hits(findings)
    kept = hits.having("rule", exact_rules(findings.rules)) & hits.having("source", sources)
    columns = np.stack([hits.eval, hits.item, hits.source])[:, kept & ~hits.document_dropped]
    evals, names = hits.names["eval"], hits.names["source"]
    found = np.unique(columns, axis=1).T.tolist()
    return [Held(evals[own], item, names[source], None, False) for own, item, source in found]


def _require_same_tokenizer(workspace: Workspace, mix: OpenMix) -> None:
    """It may have gained tokens, such as those of a chat template."""
    then, encoder, files = mix.manifest, workspace.tokens.encoder, workspace.tokens.files
    is_same = (then.dtype, then.eos, then.bos) == (encoder.dtype, encoder.eos, encoder.bos)
    if files and files.json and (mix.folder / TOKENIZER_FILE).exists():
        old, new = (
            json.loads(each.read_bytes()) for each in (mix.folder / TOKENIZER_FILE, files.json)
        )
        is_same &= all(old.get(key) == new.get(key) for key in _ENCODING)
        is_same &= token_names(old).items() <= token_names(new).items()
        path = os.path.relpath(mix.folder, workspace.recipe.folder)
        remedy = f'Under [tokenizer], set path = "{path}"'
    else:
        # An earlier release took another digest of code.
        keys = ["python", "files", "repo", "revision"]
        keys += ["code"] if details_of(then).inputs["algorithm"][0] == ALGORITHM else []
        old, new = details_of(then).inputs["tokenizer"], workspace.tokenizer_identity
        is_same &= all(old.get(key) == new.get(key) for key in keys)
        remedy = "Put that back"
    if not is_same:
        raise CleanmixError(
            f"{then.name} is frozen, and has another tokenizer or other markers than the recipe. "
            f"A model cannot go on with other ids. {remedy}, or start a chain without `after`."
        )

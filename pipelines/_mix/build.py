"""Turn one laid-out mix into the files of its folder: shards, validation, findings, the manifest.

When the layout is that of the folder already there, its shards are linked instead of written.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from decontam._for_pipelines import DUPLICATES_FILE, Findings
from pipelines._built.stored import FINDINGS_FILE, HITS_FILE, findings_files
from pipelines._mix.demand import Demand
from pipelines._mix.details import Details, details_of, with_details
from pipelines._mix.folder import Staging, holds_intact
from pipelines._mix.freshness import MixState
from pipelines._mix.stream import MixLayout, Shuffle
from pipelines._mix.trace import is_trace
from pipelines._mix.writing import WrittenShard, write_shards
from pipelines._runtime.cache import Cache
from pipelines._runtime.keys import key_of
from pipelines._runtime.tasks import Workers
from pipelines._select.validation import HeldOut
from pipelines._stages.texts import TEXTS
from pipelines._stages.tokens import TokensStage
from pipelines._storage.files import Digests
from shards._for_pipelines import (
    Manifest,
    Parent,
    Shard,
    Share,
    Stored,
    batches_id_of,
    stored,
    write_tokenizer,
    write_validation,
    write_whole,
)

_FINDINGS = (FINDINGS_FILE, HITS_FILE, DUPLICATES_FILE)


@dataclass(frozen=True)
class Draft:
    """A staged mix that lacks only its findings and its manifest."""

    staging: Staging
    manifest: Manifest
    has_new_shards: bool

    def finish(self, findings: Findings, details: Details) -> Manifest:
        """Write the findings, and give the whole manifest."""
        folder = self.staging.folder
        for name, content in (written := findings_files(findings)).items():
            write_whole(folder / name, content)
        files = (
            *self.manifest.files,
            *(stored(folder / name) for name in _FINDINGS if name in written),
        )
        return with_details(replace(self.manifest, files=files), details)


@dataclass(frozen=True)
class Builder:
    """What all the mixes of one run share."""

    workers: Workers
    cache: Cache
    digests: Digests
    tokens: TokensStage
    validation: Mapping[str, HeldOut]

    def draft(self, layout: MixLayout, state: MixState, parent: Manifest | None) -> Draft:
        demand, old = layout.demand, state.manifest
        shuffles = {source: layout.shuffles(source) for source in demand.rows}
        key = self._layout_key(state, demand, parent, shuffles)
        staging, dtype = Staging(state.folder, key, self.digests), self.tokens.encoder.dtype
        if (
            old
            and (files := _reusable(old, key))
            and holds_intact(state.folder, files, self.digests)
        ):
            staging.link(files, state.folder)
            shards, traces = old.shards, [each for each in files if is_trace(each.name)]
            part_tokens, is_new = details_of(old).part_tokens, False
        else:
            written = write_shards(self.workers, self.cache, demand, shuffles, dtype, staging)
            shards, traces = tuple(each.shard for each in written), [e.trace for e in written]
            part_tokens, is_new = _part_tokens(written), True
        manifest = self._manifest(layout, parent, shards, traces, staging)
        details = Details(layout=key, part_tokens=part_tokens)
        return Draft(staging, with_details(manifest, details), is_new)

    def _layout_key(
        self,
        state: MixState,
        demand: Demand,
        parent: Manifest | None,
        shuffles: Mapping[str, Sequence[Shuffle]],
    ) -> str:
        return key_of(
            state.inputs["algorithm"],
            demand.mix,
            demand.cursors,
            parent and (parent.name, parent.build_id),
            state.inputs["tokenizer"],
            {source: [each.contents for each in own] for source, own in shuffles.items()},
        )

    def _manifest(
        self,
        layout: MixLayout,
        parent: Manifest | None,
        shards: tuple[Shard, ...],
        traces: Sequence[Stored],
        staging: Staging,
    ) -> Manifest:
        demand, mix, encoder = layout.demand, layout.demand.mix, self.tokens.encoder
        folder, shape = staging.folder, (mix.seq_len, encoder.dtype)
        validation = tuple(
            replace(
                write_validation(folder, number, source, each.tokens(), len(each.places), *shape),
                text_bytes=int(each.column(TEXTS, "bytes").sum()),
            )
            for number, (source, each) in enumerate(self.validation.items())
        )
        shares = tuple(
            Share(
                name, str(share), str(mix.ramp_from[name]), demand.rows[name], demand.cursors[name]
            )
            for name, share in mix.shares.items()
        )
        files = list(traces)
        if self.tokens.files and self.tokens.files.json:
            content = self.tokens.files.json.read_bytes()
            files += map(stored, write_tokenizer(folder, content, encoder.eos, encoder.bos))
        manifest = Manifest(
            name=mix.name,
            build_id="",
            parent=Parent(parent.name, parent.build_id, mix.after_step) if parent else None,
            steps=mix.steps,
            rows=mix.rows,
            seq_len=mix.seq_len,
            dtype=encoder.dtype,
            vocab_size=encoder.vocab_size,
            eos=encoder.eos,
            bos=encoder.bos,
            ramp_steps=mix.ramp_steps,
            sources=shares,
            shards=shards,
            validation=validation,
            files=tuple(files),
        )
        return replace(manifest, build_id=batches_id_of(manifest))


def _reusable(old: Manifest, layout_key: str) -> list[Stored]:
    """Its shards and their traces, if they are of this layout."""
    shards = (file for each in old.shards for file in (each.tokens, each.sources))
    traces = (each for each in old.files if is_trace(each.name))
    return [*shards, *traces] if details_of(old).layout == layout_key else []


def _part_tokens(written: Sequence[WrittenShard]) -> dict[str, list[int]]:
    totals: dict[str, Counter[int]] = {}
    for each in written:
        for source, tokens in each.part_tokens.items():
            totals.setdefault(source, Counter()).update(tokens)
    return {
        source: [own[part] for part in range(max(own, default=-1) + 1)]
        for source, own in totals.items()
    }

"""Turn one laid-out mix into the files of its folder: shards, validation, findings, the manifest.

When the layout is that of the folder already there, its shards are linked instead of written.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from decontam._for_pipelines import FINDINGS_FILE, HITS_FILE, Findings, findings_files
from pipelines._built.find import TOKENIZER_FILE
from pipelines._mix.details import Details, details_of, with_details
from pipelines._mix.folder import Staging, holds_intact
from pipelines._mix.freshness import MixState
from pipelines._mix.stream import MixLayout
from pipelines._mix.writing import WrittenShard, write_shards
from pipelines._runtime.cache import Cache
from pipelines._runtime.keys import key_of
from pipelines._runtime.tasks import Workers
from pipelines._select.validation import HeldOut
from pipelines._stages.tokens import TokensStage
from pipelines._storage.files import Digests
from shards._for_pipelines import (
    Manifest,
    Parent,
    Share,
    build_id_of,
    stored,
    write_manifest,
    write_validation,
    write_whole,
)

_FINDINGS = (FINDINGS_FILE, HITS_FILE)


@dataclass(frozen=True)
class Draft:
    """A staged mix that lacks only its findings and its manifest."""

    staging: Staging
    manifest: Manifest
    has_new_shards: bool

    @classmethod
    def relinked(cls, state: MixState, digests: Digests) -> "Draft":
        """Of the shards that the mix's folder holds now."""
        assert state.manifest is not None
        files = tuple(each for each in state.manifest.files if each.name not in _FINDINGS)
        manifest = replace(state.manifest, files=files)
        staging = Staging(state.folder, details_of(manifest).layout, digests)
        staging.link(manifest.stored)
        return cls(staging, manifest, has_new_shards=False)

    def finish(self, findings: Findings, details: Details) -> Manifest:
        """Write the rest, and put the folder in place."""
        folder = self.staging.folder
        for name, content in findings_files(findings).items():
            write_whole(folder / name, content)
        files = (*self.manifest.files, *(stored(folder / name) for name in _FINDINGS))
        manifest = with_details(replace(self.manifest, files=files), details)
        write_manifest(manifest, folder)
        self.staging.swap_in(manifest.stored)
        return manifest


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
        key = key_of(
            state.inputs["algorithm"],
            demand.mix,
            demand.cursors,
            parent and (parent.name, parent.build_id),
            self.tokens.key,
            {source: [each.key for each in own] for source, own in shuffles.items()},
            {source: each.hashes.tolist() for source, each in self.validation.items()},
        )
        if old and details_of(old).layout == key:
            files = (each for each in old.stored if each.name not in _FINDINGS)
            if holds_intact(state.folder, files, self.digests):
                return Draft.relinked(state, self.digests)
        staging, dtype = Staging(state.folder, key, self.digests), self.tokens.encoder.dtype
        written = write_shards(self.workers, self.cache, demand, shuffles, dtype, staging)
        details = Details(layout=key, part_tokens=_part_tokens(written))
        manifest = self._manifest(layout, parent, written, staging)
        return Draft(staging, with_details(manifest, details), has_new_shards=True)

    def _manifest(
        self,
        layout: MixLayout,
        parent: Manifest | None,
        written: Sequence[WrittenShard],
        staging: Staging,
    ) -> Manifest:
        demand, mix, encoder = layout.demand, layout.demand.mix, self.tokens.encoder
        folder, shape = staging.folder, (mix.seq_len, encoder.dtype)
        validation = tuple(
            write_validation(folder, number, source, each.tokens(), len(each.hashes), *shape)
            for number, (source, each) in enumerate(self.validation.items())
        )
        shares = tuple(
            Share(
                name, str(share), str(mix.ramp_from[name]), demand.rows[name], demand.cursors[name]
            )
            for name, share in mix.shares.items()
        )
        files = [each.trace for each in written]
        if self.tokens.files and self.tokens.files.json:
            write_whole(folder / TOKENIZER_FILE, self.tokens.files.json.read_bytes())
            files.append(stored(folder / TOKENIZER_FILE))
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
            shards=tuple(each.shard for each in written),
            validation=validation,
            files=tuple(files),
        )
        return replace(manifest, build_id=build_id_of(manifest))


def _part_tokens(written: Sequence[WrittenShard]) -> dict[str, list[int]]:
    totals: dict[str, Counter[int]] = {}
    for each in written:
        for source, tokens in each.part_tokens.items():
            totals.setdefault(source, Counter()).update(tokens)
    return {
        source: [own[part] for part in range(max(own, default=-1) + 1)]
        for source, own in totals.items()
    }

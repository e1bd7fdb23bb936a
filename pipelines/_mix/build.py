"""Turn one laid-out mix into its folder: shards, validation, findings, and the manifest last.

When the layout is that of the folder already there, its shards stay and only the rest is written.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from decontam._for_pipelines import FINDINGS_FILE, HITS_FILE, findings_files
from pipelines._built.origin import TOKENIZER_FILE, tokenizer_pin
from pipelines._errors import warn
from pipelines._mix.demand import demands_of, needs_of
from pipelines._mix.folder import Staging, discard_staging, is_intact
from pipelines._mix.freshness import Status, parent_key
from pipelines._mix.stream import Layout, Shuffle, lay_out, shuffle_of
from pipelines._mix.summary import summarize
from pipelines._mix.writing import Written, write_shards
from pipelines._recipe.chain import SizedMix
from pipelines._runtime.keys import as_json, key_of
from pipelines._select.findings import gather_findings, local_files
from pipelines._select.sharing import shared_rows
from pipelines._select.similar import check_similar
from pipelines._select.validation import HeldOut, hold_out_validation
from pipelines._select.waves import Waves
from pipelines._stages.scan import build_index
from pipelines._storage.files import require_unchanged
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
class Vocabulary:
    dtype: str
    vocab_size: int
    eos: int
    bos: int | None


@dataclass(frozen=True)
class Builder:
    """What all the mixes of one run share."""

    waves: Waves
    vocabulary: Vocabulary
    validation: Mapping[str, HeldOut]
    pilot: bool

    def build(
        self, layout: Layout, status: Status, parent: Manifest | None
    ) -> tuple[Manifest, bool]:
        """The new manifest, and whether shards were written."""
        demand, workspace = layout.demand, self.waves.workspace
        shuffles = {source: self._shuffles(layout, source) for source in demand.rows}
        key = key_of(
            status.inputs["algorithm"],
            demand.mix,
            demand.cursors,
            parent and (parent.name, parent.build_id),
            self.waves.stages.tokenizer_key,
            {source: [each.key for each in own] for source, own in shuffles.items()},
            {source: each.hashes.tolist() for source, each in self.validation.items()},
        )
        old = status.manifest
        if old and old.details.get("layout") == key:
            old = replace(
                old, files=tuple(each for each in old.files if each.name not in _FINDINGS)
            )
            if is_intact(status.folder, old.stored, workspace.files.digests):
                discard_staging(status.folder)
                return self._finish(old, layout, status, parent, status.folder), False
        staging = Staging(status.folder, key)
        written = write_shards(self.waves, demand, shuffles, self.vocabulary.dtype, staging)
        manifest = self._manifest(layout, parent, written, staging.folder)
        manifest = replace(manifest, details={"layout": key, "part_tokens": _part_tokens(written)})
        manifest = self._finish(manifest, layout, status, parent, staging.folder)
        staging.swap_in()
        for each in manifest.stored:
            workspace.files.digests.remember(staging.target / each.name, each.checksum)
        return manifest, True

    def _shuffles(self, layout: Layout, source: str) -> list[Shuffle]:
        start, stop = layout.demand.cursors[source], layout.demand.need(source)
        supply, seed = self.waves.supply(source), self.waves.workspace.recipe.seed
        used = (w for w in layout.windows[source] if w.start < stop and start < w.stop)
        return [shuffle_of(supply, window, seed) for window in used]

    def _manifest(
        self, layout: Layout, parent: Manifest | None, written: Sequence[Written], folder: Path
    ) -> Manifest:
        demand, mix, vocabulary = layout.demand, layout.demand.mix, self.vocabulary
        validation = tuple(
            write_validation(
                folder,
                number,
                source,
                each.tokens(),
                len(each.hashes),
                mix.seq_len,
                vocabulary.dtype,
            )
            for number, (source, each) in enumerate(self.validation.items())
        )
        shares = tuple(
            Share(
                source,
                str(share),
                str(mix.ramp_from[source]),
                demand.rows[source],
                demand.cursors[source],
            )
            for source, share in mix.shares.items()
        )
        manifest = Manifest(
            name=mix.name,
            build_id="",
            parent=Parent(parent.name, parent.build_id, mix.after_step) if parent else None,
            steps=mix.steps,
            rows=mix.rows,
            seq_len=mix.seq_len,
            ramp_steps=mix.ramp_steps,
            sources=shares,
            shards=tuple(each.shard for each in written),
            validation=validation,
            **vars(vocabulary),
        )
        files = [each.trace for each in written]
        if tokenizer := self.waves.tokenizer.json:
            write_whole(folder / TOKENIZER_FILE, tokenizer.read_bytes())
            files.append(stored(folder / TOKENIZER_FILE))
        return replace(manifest, build_id=build_id_of(manifest), files=tuple(files))

    def _finish(
        self,
        manifest: Manifest,
        layout: Layout,
        status: Status,
        parent: Manifest | None,
        folder: Path,
    ) -> Manifest:
        workspace = self.waves.workspace
        tokenizer = tokenizer_pin(workspace.tokenizer(), status.inputs["tokenizer"])
        findings = gather_findings(
            self.waves,
            layout.reads,
            scope="run",
            mix=manifest.name,
            build_id=manifest.build_id,
            tokenizer=tokenizer,
        )
        local = {source: local_files(read) for source, read in layout.reads.items()}
        for file in (file for own in local.values() for file in own):
            require_unchanged(file.path, workspace.files.digests.stamp(file.path))
        for name, content in findings_files(findings).items():
            write_whole(folder / name, content)
        details = manifest.details | {
            "inputs": status.inputs,
            "after": parent_key(parent),
            "pilot": self.pilot,
            "local_files": {
                s: {f.name: workspace.files.version(f) for f in own} for s, own in local.items()
            },
            "summary": summarize(layout, manifest.details["part_tokens"], workspace.recipe),
        }
        files = (*manifest.files, *(stored(folder / name) for name in _FINDINGS))
        manifest = replace(manifest, files=files, details=as_json(details))
        write_manifest(manifest, folder)
        return manifest


def _part_tokens(written: Sequence[Written]) -> dict[str, list[int]]:
    totals: dict[str, Counter[int]] = {}
    for each in written:
        for source, tokens in each.part_tokens.items():
            totals.setdefault(source, Counter()).update(tokens)
    return {
        source: [own[part] for part in range(max(own, default=-1) + 1)]
        for source, own in totals.items()
    }


def prepare(waves: Waves, chain: Sequence[SizedMix], pilot: bool) -> tuple[Builder, list[Layout]]:
    """Read all that the chain needs. What can be found wrong without the sources comes first."""
    from pipelines._stages.tokens.encoder import open_encoder

    demands = demands_of(chain)
    check_similar(waves.workspace)
    for shared in shared_rows(waves.workspace, needs_of(demands)):
        warn(shared)
    waves.start(needs_of(demands))
    encoder = open_encoder(waves.tokenizer)
    vocabulary = Vocabulary(encoder.dtype, encoder.vocab_size, encoder.eos, encoder.bos)
    build_index(waves.workspace)
    validation = hold_out_validation(waves)
    return Builder(waves, vocabulary, validation, pilot), lay_out(waves, demands, validation)

"""Write one mix's shards, validation documents and tokenizer into a staged folder.

When the folder that is there now has the same shards, they are linked instead of written.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from decontam._report.findings import Findings
from pipelines._findings.stored import findings_files
from pipelines._mix.demand import Demand
from pipelines._mix.details import Details, details_of, summarize, with_details
from pipelines._mix.folder import Staging, holds_intact
from pipelines._mix.freshness import MixState
from pipelines._mix.trace import is_trace
from pipelines._mix.validation import validation_files
from pipelines._mix.writing import Ordered, added, require_sound_tokens, write_shards
from pipelines._runtime.keys import key_of
from pipelines._runtime.tasks import Workers
from pipelines._stages.tokens import TOKENS, TokensStage
from pipelines._stages.tokens.chat_template import built_template
from pipelines._streams.packing import packing_of
from pipelines._streams.read import Streams
from pipelines._streams.validation import HeldOut
from pipelines._workspace import Workspace
from shards._manifest import Manifest, Parent, Share, Stored, Validation, batches_id_of, stored
from shards._open import OpenMix
from shards._tokenizer import write_tokenizer
from shards._validation import ValidationDocuments
from shards._write import write_validation


@dataclass(frozen=True)
class Draft:
    """A staged mix that lacks only its findings and its manifest."""

    staging: Staging
    manifest: Manifest
    details: Details
    has_new_shards: bool

    def finish(self, findings: Findings, details: Details, recipe: dict[str, bytes]) -> Manifest:
        """Write the findings and the recipe's files, and give the whole manifest."""
        files = (*self.manifest.files, *self.staging.write(findings_files(findings) | recipe))
        return with_details(replace(self.manifest, files=files), details)


def draft_mix(
    workspace: Workspace,
    workers: Workers,
    demand: Demand,
    streams: Streams,
    state: MixState,
    parent: Manifest | None,
    frozen: OpenMix | None,
) -> Draft:
    """The mix keeps the validation documents of `frozen`, the last mix of an earlier recipe."""
    cache, digests, tokens = workspace.cache, workspace.files.digests, workspace.tokens
    mix = _without_files(workspace, demand, parent)
    windows = {source: _windows(demand, source, streams) for source in demand.rows}
    layout = key_of(
        state.inputs["algorithm"],
        state.inputs["tokenizer"],
        demand.mix,
        demand.cursors,
        [share.name for share in mix.sources if share.packed],
        parent and (parent.name, parent.build_id),
        {source: [each.contents for each in own] for source, own in windows.items()},
    )
    staging, old = Staging(state.folder, layout, digests), state.manifest
    held_out = (table for each in streams.validation.values() for table, _ in each.by_unit())
    require_sound_tokens(workers, cache, (table.key(TOKENS) for table in held_out))

    if old and (files := _reusable(old, layout)) and holds_intact(state.folder, files, digests):
        staging.link(files, state.folder)
        shards, traces = old.shards, [each for each in files if is_trace(each.name)]
        part_tokens, is_new = details_of(old).part_tokens, False
    else:
        written = write_shards(workers, cache, mix, demand.schedule, windows, staging)
        shards, traces = tuple(each.shard for each in written), [each.trace for each in written]
        part_tokens = {name: added(each.part_tokens[name] for each in written) for name in windows}
        is_new = True

    validation = _write_validation(staging, mix, frozen, streams.validation)
    conversations = tuple(n for n in streams.accounts if workspace.source(n).has_conversations)
    files = [*traces, *_write_tokenizer(staging, tokens, bool(conversations), frozen)]
    files += staging.write(validation_files(streams))
    mix = replace(mix, shards=shards, validation=validation, files=tuple(files))
    details = Details(
        layout=layout,
        part_tokens=part_tokens,
        inputs=state.inputs,
        conversations=conversations,
        summary=summarize(demand, streams, windows, part_tokens),
    )
    return Draft(staging, replace(mix, build_id=batches_id_of(mix)), details, is_new)


def _windows(demand: Demand, source: str, streams: Streams) -> Sequence[Ordered]:
    """Those that the mix takes rows from."""
    stream, span = streams.sources[source], demand.span(source)
    if not demand.rows[source]:
        return []
    if not stream.tables.catalog.spec.is_packed:
        return stream.windows(span)
    windows = packing_of(stream, demand.taken(source)).windows
    return [each for each in windows if max(each.start, span.start) < each.stop]


def _write_validation(
    staging: Staging, mix: Manifest, frozen: OpenMix | None, chosen: Mapping[str, HeldOut]
) -> tuple[Validation, ...]:
    kept = frozen.manifest.validation if frozen else ()
    sources = [(v.source, frozen.validation[v.source], v.text_bytes) for v in kept if frozen]
    for source, each in chosen.items():
        masks = each.masks() if each.stream.tables.catalog.spec.is_packed else None
        documents = ValidationDocuments(each.tokens(), masks, mix.eos, mix.bos)
        sources.append((source, documents, each.text_bytes))
    return tuple(
        replace(write_validation(staging.folder, number, source, own, mix.seq_len), text_bytes=size)
        for number, (source, own, size) in enumerate(sources)
    )


def _write_tokenizer(
    staging: Staging, tokens: TokensStage, has_chats: bool, frozen: OpenMix | None
) -> list[Stored]:
    """A tokenizer in Python has no files to copy."""
    if not (tokens.files and tokens.files.json):
        return []
    content, encoder = tokens.files.json.read_bytes(), tokens.encoder
    # A model that frozen steps trained on conversations needs their template, even if no more come.
    template = tokens.template if has_chats else frozen and built_template(frozen.folder)
    more = template.config if template and template.source else {}
    return [*map(stored, write_tokenizer(staging.folder, content, encoder.eos, encoder.bos, more))]


def _without_files(workspace: Workspace, demand: Demand, parent: Manifest | None) -> Manifest:
    mix, encoder = demand.mix, workspace.tokens.encoder
    shares = tuple(
        Share(
            name,
            str(share),
            str(mix.ramp_from[name]),
            demand.rows[name],
            demand.cursors[name],
            workspace.source(name).is_packed,
        )
        for name, share in mix.shares.items()
    )
    return Manifest(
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
        shards=(),
    )


def _reusable(old: Manifest, layout_key: str) -> list[Stored]:
    """Its shards and their traces, if they are of this layout."""
    shards = (file for each in old.shards for file in each.files)
    traces = (each for each in old.files if is_trace(each.name))
    return [*shards, *traces] if details_of(old).layout == layout_key else []

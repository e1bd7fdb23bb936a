"""Build the mixes of one chain: from what they demand, to streams, to folders that are in place."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pipelines._errors import recorded_warnings, warn
from pipelines._findings.code_reads import save_reads
from pipelines._findings.gather import gather_findings
from pipelines._findings.origin import tokenizer_pin
from pipelines._findings.shared_rows import shared_rows
from pipelines._findings.similar import similar_audit
from pipelines._mix.advice import mix_advice, source_warnings
from pipelines._mix.build import draft_mix
from pipelines._mix.demand import demands_of, needs_of
from pipelines._mix.earlier import Builds
from pipelines._mix.epochs import require_supply, stream_needs
from pipelines._mix.past.history import History
from pipelines._mix.recipe_copy import recipe_files
from pipelines._mix.writing import DamagedTokensError
from pipelines._recipe.chain import SizedMix, sources_read
from pipelines._runtime.progress import note
from pipelines._runtime.tasks import Workers
from pipelines._stages.tokens.checks import check_templates
from pipelines._stages.unchecked import item_counts
from pipelines._streams.fates import IN_TOKENS
from pipelines._streams.order import open_local_files
from pipelines._streams.past import Past
from pipelines._streams.read import Streams, streams_for
from pipelines._workspace import Workspace
from shards._manifest import Manifest


def build_chain(
    builds: Builds, workers: Workers, chain: Sequence[SizedMix], delete_downloads: bool
) -> Iterator[tuple[Manifest, bool]]:
    """Each mix's manifest once its folder is in place, and whether its shards are new."""
    builds.bring_back(chain)
    yield from ((manifest, False) for manifest in builds.up_to_date(chain))
    while any(state.reasons for state in builds.states(chain)):
        try:
            yield from _build(builds, workers, chain, delete_downloads)
            return
        except DamagedTokensError as damage:
            note(f"{damage} Making them again.")


def _build(
    builds: Builds, workers: Workers, chain: Sequence[SizedMix], delete_downloads: bool
) -> Iterator[tuple[Manifest, bool]]:
    workspace, recipe = builds.workspace, builds.workspace.recipe
    # A demand is the rows that a mix takes from each source. A state says if it is out of date.
    demands, states = demands_of(chain), builds.states(chain)

    # All that can be found wrong without reading a source comes first.
    if similar := similar_audit(workspace):
        similar.check()
    for warning in shared_rows([workspace.catalog(name) for name in needs_of(demands)]):
        warn(warning)
    with workspace.evals.indexing(workers, workspace.tokens):
        for name in needs_of(demands):
            open_local_files(workspace.catalog(name), spread=not builds.pilot)
        check_templates(workspace.tokens, recipe, sources_read(recipe, chain))
    history = History.before(builds.out, chain[0])  # the frozen steps of an earlier recipe
    with recorded_warnings() as warnings:
        evals = workspace.evals.findings()
        past, served_files = history.past(workspace, chain) if history else (Past(), [])

    # Read, scan and tokenize until every source covers the chain. This is where the hours go.
    # The streams come as they stand after each mix, and last as far as the epoch caps need them.
    *by_mix, whole = streams_for(
        workspace,
        workers,
        stream_needs(recipe, demands),
        IN_TOKENS,
        spread=not builds.pilot,  # a pilot opens as few files as it can
        shuffled=True,
        past=past,
        delete_downloads=delete_downloads,
    )
    for each in served_files:
        each.require_same_names(whole.accounts)
    require_supply(demands, whole)
    earlier = history.spans(evals) if history else ()
    held = history.held(workspace, workers) if history else ()

    # Write each mix from its span of the streams, out of sight, and then swap its folder in.
    frozen = history.last if history else None
    parent = frozen.manifest if frozen else None
    tokenizer = tokenizer_pin(workspace.tokenizer, workspace.tokenizer_identity)
    for number, (demand, streams, state) in enumerate(zip(demands, by_mix, states, strict=True)):
        warnings += mix_advice(recipe, demand, streams)
        if not state.reasons:
            parent = state.manifest
            continue
        draft = draft_mix(workspace, workers, demand, streams, state, parent, frozen)
        builds.frozen.require_same_data(state, draft.manifest)
        name, build_id = demand.mix.name, draft.manifest.build_id
        findings = gather_findings(
            workspace, workers, streams, build_id=build_id, mix=name, tokenizer=tokenizer
        )
        trained = needs_of(demands[: number + 1])
        of_sources = source_warnings(recipe, trained, streams.accounts, findings)
        details = replace(
            draft.details,
            pilot=builds.pilot,
            local_files=_unchanged_local_files(workspace, streams),
            eval_items=item_counts(evals),
            warnings=tuple(dict.fromkeys([*warnings, *of_sources])),
        )
        save_reads(state.folder, build_id, workspace.code(streams.accounts | streams.against))
        unused = tuple(sorted(findings.sources.keys() - trained.keys() - past.served.keys()))
        findings = replace(findings, earlier=earlier, held=held, unused=unused)
        parent = draft.finish(findings, details, recipe_files(recipe, chain[: number + 1]))
        builds.put(draft.staging, parent)
        yield parent, draft.has_new_shards


def _unchanged_local_files(workspace: Workspace, streams: Streams) -> dict[str, dict[str, str]]:
    """The hash of each, by source and name. Raises if one was edited during the run."""
    return {
        source: {file.name: workspace.files.confirmed_version(file) for file in each.local_files}
        for source, each in (streams.accounts | streams.against).items()
    }

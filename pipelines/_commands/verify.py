"""`datatrove verify`: check a built mix from its bytes. Reads them twice, and decodes them all."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from decontam._report.findings import Findings
from decontam._report.text import one_line
from pipelines._built.checks import Check, run_checks
from pipelines._built.texts import Origin, open_origin
from pipelines._errors import CleanmixError
from pipelines._findings.origin import with_default_drop
from pipelines._folders import mix_folder, origin_file
from pipelines._runtime.workers import open_workers
from pipelines._workspace import Workspace, open_workspace
from shards._manifest import read_chain, read_manifest

_FEW_TOKENS = 2**23
_STYLES = {"passed": "green", "failed": "bold red", "skipped": "yellow"}


@dataclass(frozen=True)
class VerifyResult:
    """What `verify` returns."""

    mixes: tuple[str, ...]
    build_id: str
    ok: bool  # no check failed
    complete: bool  # none was skipped
    checks: tuple[Check, ...]

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        columns = (Column(overflow="fold") for _ in range(3))
        table = Table(*columns, box=None, pad_edge=False, show_header=False)
        for each in self.checks:
            lines = "\n".join(map(one_line, (each.detail, *each.breaches)))
            table.add_row(each.name, Text(each.status, _STYLES[each.status]), Text(lines))
        yield table
        skipped = ", ".join(each.name for each in self.checks if each.status == "skipped")
        outcome = "passed every check"
        if not self.ok:
            outcome = "FAILED. Do not train on it until it passes"
        elif skipped:
            outcome = f"no breach found, but NOT checked: {skipped}"
        summary = f"{' > '.join(self.mixes)} (build {self.build_id}): {outcome}."
        yield Text(one_line(summary), "bold")


def verify(
    mix: str | Path,
    *,
    recipe: str | Path | None = None,
    out: str | Path = "out",
    cache: str | Path | None = None,
    workers: int | None = None,
    trust_code: bool = False,
    skip: str | Sequence[str] = (),
) -> VerifyResult:
    """Check `mix`, a name under `out` or a mix's folder, and the mixes before it. It may also be
    a sweep, or one of its runs.

    Hashes every file, recounts the shares, joins the rows into documents, and scans those again
    for the eval items. A breach is not raised: it makes the result's `ok` false.

    The eval sets are those of the recipe that built the mix, and any that it has gained or changed
    since. `recipe` says where that is now, for a mix that was moved away from it. Without it
    the scan cannot be made, and `complete` is false. `skip="overlap"` leaves the scan out.
    """
    skipped = {skip} if isinstance(skip, str) else set(skip)
    if others := skipped - {"overlap"}:
        raise CleanmixError(f"--skip takes only overlap, not {min(others)!r}.")
    given = mix_folder(mix, out)
    last, chain = read_manifest(given), read_chain(given)
    folder = chain[-1][0]
    if recipe is not None and not Path(recipe).is_file():
        raise CleanmixError(f"There is no recipe {recipe}. Check --recipe, or leave it out.")

    def find_origin(findings: Findings) -> Origin | None:
        if origin_file(folder).exists():
            return open_origin(folder, findings, cache, trust_code, recipe)
        if recipe is None:
            return None
        opened = open_workspace(recipe, out, cache)
        pinned = with_default_drop(opened.recipe, findings.algorithm)
        return Origin(folder, Workspace(pinned, opened.cache.folder, trust_code), findings)

    tokens = sum(each.steps * each.rows * each.seq_len for _, each in chain)
    if workers is None and tokens <= _FEW_TOKENS:
        workers = 1  # starting more would take longer than the work
    with (
        tempfile.TemporaryDirectory(prefix="cleanmix-verify-") as logs,
        open_workers(workers, Path(logs)) as pool,
    ):
        checks = tuple(run_checks(given, chain, pool, None if skipped else find_origin, recipe))
    statuses = {each.status for each in checks}
    return VerifyResult(
        mixes=(*(each.name for _, each in chain[:-1]), last.name),
        build_id=last.build_id,
        ok="failed" not in statuses,
        complete="skipped" not in statuses,
        checks=checks,
    )

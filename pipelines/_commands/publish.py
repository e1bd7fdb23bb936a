"""`decontam publish`: the report's files and a card, in one commit. A dry run is offline."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rich.console import RenderableType
from rich.filesize import decimal
from rich.text import Text

from decontam._report.public_names import public_names
from decontam._report.text import one_line
from pipelines._built.changed_evals import refuse_changed_evals
from pipelines._built.reports import read_report
from pipelines._errors import CleanmixError
from pipelines._findings.stored import FINDINGS_FILE, findings_checksum, open_findings
from pipelines._folders import SCAN, findings_folder
from pipelines._storage.upload import CARD, card_with, require_name, upload


@dataclass(frozen=True)
class PublishResult:
    """What `publish` returns."""

    repo: str
    mix: str | None  # None if the report is of a scan
    files: dict[str, int]  # name and size
    evidence: bool  # whether they quote benchmark and corpus text
    dry_run: bool
    changed: bool = False  # whether a commit was made
    private: bool = False
    commit: str | None = None
    url: str | None = None

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        of = f"the build of {self.mix}" if self.mix else "a scan, not of a built mix"
        yield Text(one_line(f"The report of {of}:"))
        for name, size in self.files.items():
            yield Text(f"{name:<14}{decimal(size):>10}")
        holds = "quote" if self.evidence else "hold no"
        yield Text(f"These files {holds} benchmark {'and' if self.evidence else 'or'} corpus text.")
        if self.dry_run:
            yield Text(f"Nothing was sent. Without --dry-run they go to {self.repo}.")
        else:
            what = "Published" if self.changed else "Already published"
            yield Text(f"{what} ({'private' if self.private else 'public'}): {self.url}")


def publish(
    repo: str,
    *,
    out: str | Path = "out",
    dry_run: bool = False,
    private: bool = False,
    allow_evidence: bool = False,
) -> PublishResult:
    """Upload the report in OUT/report to a Hub dataset repository, which is made if need be.

    A report made with evidence quotes the benchmarks, and goes only with `allow_evidence`.
    """
    require_name(repo)
    folder = Path(out) / "report"
    report, own = read_report(folder)
    built = findings_folder(Path(out), report.mix or SCAN)
    if (built / FINDINGS_FILE).exists():
        refuse_changed_evals(built, open_findings(built))
        if findings_checksum(built) != report.made_from:
            raise CleanmixError(
                f"The report in {folder} is of an earlier build than {built}. "
                "Run `decontam report`."
            )
    if path := next(iter(public_names(report)), None):
        raise CleanmixError(
            f"The report in {folder} names {path}, a path of this machine. Run `decontam report`, "
            "which now leaves the folders out."
        )
    if report.evidence and not allow_evidence:
        raise CleanmixError(
            f"The report in {folder} was made with --evidence, so it quotes benchmark and corpus "
            "text, which a crawler could then pick up. Run `decontam report` without that flag, "
            "or pass --allow-evidence."
        )
    sent = None if dry_run else upload(repo, own, private=private)
    files = sent.files if sent else {CARD: card_with(own["report.md"]), **own}
    sizes = {name: len(files[name]) for name in sorted(files)}
    outcome = (sent.changed, sent.private, sent.commit, sent.url) if sent else (False, private)
    return PublishResult(repo, report.mix, sizes, report.evidence, dry_run, *outcome)

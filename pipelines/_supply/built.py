"""Where a build's findings are, and which build was the latest. Imports nothing heavy."""

from pathlib import Path

from pipelines._errors import CleanmixError, suggest

# No mix may have this name, so it can stand for the scan wherever a mix's name would.
SCAN = "report"
_FINDINGS = "findings.json"


def findings_folder(out: Path, name: str) -> Path:
    return out / SCAN / "scan" if name == SCAN else out / name


def origin_file(folder: Path) -> Path:
    """Outside the mix's folder, because it holds paths and the folder is made to be shared."""
    folder = folder.resolve()
    if (folder.parent.name, folder.name) == (SCAN, "scan"):
        return folder.parents[1] / ".origin" / f"{SCAN}.json"
    return folder.parent / ".origin" / f"{folder.name}.json"


def latest_file(out: Path) -> Path:
    return out / ".origin" / "latest"


def find_findings(out: Path, mix: str | None = None) -> Path:
    """The folder of a mix, or of the latest run or scan under `out`."""
    found = {path.parent.name: path.parent for path in sorted(out.glob(f"[!.]*/{_FINDINGS}"))}
    pilot = f" A pilot's are under --out {out / 'pilot'}." if (out / "pilot").is_dir() else ""
    if mix is not None:
        if mix not in found:
            raise CleanmixError(
                f"{out} has no built mix {mix!r}. {suggest(mix, found)} "
                f"`datatrove run` builds one.{pilot}"
            )
        return found[mix]
    if (findings_folder(out, SCAN) / _FINDINGS).exists():
        found[SCAN] = findings_folder(out, SCAN)
    if not found:
        raise CleanmixError(
            f"{out} has no results yet. Run `datatrove run MIX` or `decontam scan` first.{pilot}"
        )
    latest = latest_file(out).read_text(encoding="utf-8") if latest_file(out).exists() else ""
    if latest not in found and len(found) > 1:
        raise CleanmixError(
            f"{out} has several results. Name a mix: {', '.join(sorted(found.keys() - {SCAN}))}."
        )
    return found.get(latest) or found.popitem()[1]

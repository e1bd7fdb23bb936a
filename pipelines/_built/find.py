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


def mix_folder(mix: str | Path, out: str | Path, marker: str = "manifest.json") -> Path:
    """`mix` is a name under `out`, or else the path of a mix's folder."""
    for folder in (Path(out) / mix, Path(mix)):
        if (folder / marker).exists():
            return folder
    built = sorted(path.parent.name for path in Path(out).glob(f"[!.]*/{marker}"))
    raise CleanmixError(
        f"{out} holds no built mix {str(mix)!r}. {suggest(str(mix), built)} "
        f"Build it with `datatrove run`, or name its folder with --out.{_pilot_hint(Path(out))}"
    )


def find_findings(out: Path, mix: str | None = None) -> Path:
    """The folder of a mix, or of the latest run or scan under `out`."""
    if mix is not None:
        return mix_folder(mix, out, _FINDINGS)
    found = {path.parent.name: path.parent for path in sorted(out.glob(f"[!.]*/{_FINDINGS}"))}
    if (findings_folder(out, SCAN) / _FINDINGS).exists():
        found[SCAN] = findings_folder(out, SCAN)
    if not found:
        raise CleanmixError(
            f"{out} has no results yet. Run `datatrove run MIX` or `decontam scan` first."
            + _pilot_hint(out)
        )
    latest = latest_file(out).read_text(encoding="utf-8") if latest_file(out).exists() else ""
    if latest not in found and len(found) > 1:
        mixes = ", ".join(sorted(found.keys() - {SCAN}))
        raise CleanmixError(f"{out} has several results. Name a mix: {mixes}.")
    return found.get(latest) or found.popitem()[1]


def _pilot_hint(out: Path) -> str:
    return f" The pilot is under --out {out / 'pilot'}." if (out / "pilot").is_dir() else ""

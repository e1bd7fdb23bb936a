"""Where things lie in the output folder, and which build is the latest. Imports nothing heavy."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from pipelines._errors import CleanmixError, did_you_mean

# No mix may have this name, so it can name the scan wherever a mix's name is expected.
SCAN = "report"
_FINDINGS = "findings.json"


def local_folder(path: str | Path, flag: str) -> Path:
    """Refuses an address, which would otherwise become a local folder named "s3:"."""
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+:(/|$)", str(path)):
        raise CleanmixError(
            f"{flag} {path} looks like an address, and cleanmix uses only local or mounted "
            "folders. Name one of those, and copy it afterwards."
        )
    return Path(path)


def require_new(files: Sequence[Path], remedy: str = "give another --to") -> None:
    no_folders = (parent for path in files for parent in path.parents if not parent.is_dir())
    if taken := sorted(filter(os.path.lexists, {*files, *no_folders})):
        raise CleanmixError(
            f"Nothing was written, because this is in the way: {', '.join(map(str, taken))}. "
            f"Move it, or {remedy}."
        )


def is_pilot(scale: float | None) -> bool:
    return scale not in (None, 1)


def out_folder(out: str | Path | None, scale: float | None) -> Path:
    return Path(out or ("out" if scale is None else "out/pilot"))


def main_out(out: Path) -> Path:
    """The output folder itself, if `out` is one of its folders of kept builds."""
    real = out.resolve()
    return real.parents[1] if real.parent.name == ".earlier" else out


def cache_folder(out: str | Path, cache: str | Path | None) -> Path:
    """A pilot's folder and a kept one share the cache of the output folder that they lie in."""
    out = main_out(local_folder(out, "--out"))
    if cache is not None:
        return local_folder(cache, "--cache")
    shared = out.parent / "cache"
    return shared if out.name == "pilot" and (shared / ".lock").exists() else out / "cache"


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


def mix_folder(
    mix: str | Path, out: str | Path, marker: str = "manifest.json", kind: str = "mix"
) -> Path:
    """`mix` is a name under `out`, or else the path of a mix's folder."""
    for folder in (local_folder(out, "--out") / mix, Path(mix)):
        if (folder / marker).exists():
            return folder
    for folder in (Path(out, mix), Path(mix)):
        kept = folder.parent.glob(f".earlier/*/{glob.escape(folder.name)}/{marker}")
        if last := max(kept, key=lambda path: path.stat().st_mtime_ns, default=None):
            raise CleanmixError(f"{folder} holds no build now. Its last one is in {last.parent}.")
    built = sorted(path.parent.name for path in Path(out).glob(f"[!.]*/{marker}"))
    raise CleanmixError(
        f"{out} holds no built {kind} {str(mix)!r}. {did_you_mean(str(mix), built)} "
        f"Build it with `datatrove run`, or name its folder with --out.{_pilot_hint(Path(out))}"
    )


def find_findings(out: Path, mix: str | None = None) -> Path:
    """The folder of a mix, or of the latest run or scan under `out`."""
    if mix is not None:
        return mix_folder(mix, out, _FINDINGS)
    local_folder(out, "--out")
    found = {path.parent.name: path.parent for path in sorted(out.glob(f"[!.]*/{_FINDINGS}"))}
    if (findings_folder(out, SCAN) / _FINDINGS).exists():
        found[SCAN] = findings_folder(out, SCAN)
    if not found:
        raise CleanmixError(
            f"{out} has no results yet. Run `datatrove run MIX` or `decontam scan` first."
            + _pilot_hint(out)
        )
    latest = latest_file(out).read_text("utf-8", "replace") if latest_file(out).exists() else ""
    if latest not in found and len(found) > 1:
        mixes = ", ".join(sorted(found.keys() - {SCAN}))
        raise CleanmixError(f"{out} has several results. Name a mix: {mixes}.")
    return found.get(latest) or found.popitem()[1]


def _pilot_hint(out: Path) -> str:
    return f" The pilot is under --out {out / 'pilot'}." if (out / "pilot").is_dir() else ""

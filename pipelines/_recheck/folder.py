"""Find the mix that a command names."""

from pathlib import Path

from pipelines._errors import CleanmixError, suggest
from shards._manifest import MANIFEST_FILE


def mix_folder(mix: str | Path, out: str | Path) -> Path:
    """`mix` is a name under `out`, or else the path of a mix's folder."""
    for folder in (Path(out) / mix, Path(mix)):
        if (folder / MANIFEST_FILE).exists():
            return folder
    built = sorted(path.parent.name for path in Path(out).glob(f"[!.]*/{MANIFEST_FILE}"))
    raise CleanmixError(
        f"{out} holds no built mix {str(mix)!r}. {suggest(str(mix), built)} "
        "Build it with `datatrove run`, or name its folder with --out."
    )

"""Where the builds that a run has replaced are kept: OUT/.earlier/ID, laid out as OUT is."""

from pathlib import Path

EARLIER = ".earlier"


def kept_folders(out: Path) -> list[Path]:
    """The newest first."""
    return sorted((out / EARLIER).glob("[!.]*/"), key=lambda each: -each.stat().st_mtime_ns)


def places_near(folder: Path) -> list[Path]:
    """The output folder that this mix's folder belongs to, and then its kept folders."""
    out = folder.resolve().parent
    out = out.parents[1] if out.parent.name == EARLIER else out
    return [out, *kept_folders(out)]

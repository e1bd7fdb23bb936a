"""What a user's code read for a build. It is kept outside the mix's folder, as it holds paths."""

import json
from collections.abc import Container, Sequence
from pathlib import Path

from pipelines._errors import CleanmixError
from pipelines._folders import main_out, origin_file
from pipelines._runtime.reads import first_change
from pipelines._runtime.user_code import Code
from shards._disk import write_whole


def save_reads(folder: Path, build_id: str, code: Sequence[Code]) -> None:
    """A copy of the notes, because a build may outlast the cache."""
    reads = {each.reference: each.notes.load() for each in code if each.notes}
    for each in code:
        if each.notes and (name := first_change(reads[each.reference], each.notes.home)):
            raise CleanmixError(
                f"{name}, which {each.reference} reads, changed during the run. "
                "Run again once nothing is writing to it."
            )
    if reads:
        write_whole(reads_file(folder, build_id), json.dumps(reads, default=sorted).encode())


def changed_read(
    folder: Path, build_id: str, home: Path, only: Container[str] | None = None
) -> str | None:
    """Says what has changed since the build, if anything. `home` is the recipe's folder."""
    try:
        saved = json.loads(reads_file(folder, build_id).read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:
        return "the list of the files that its code reads is damaged"
    for reference, reads in saved.items():
        is_asked = only is None or reference in only
        if is_asked and (name := first_change(set(map(tuple, reads)), home)):
            return f"{name}, which {reference} reads, changed"
    return None


def reads_file(folder: Path, build_id: str) -> Path:
    """It stays where it is when the build is moved among the kept ones."""
    origin = origin_file(folder)
    return main_out(origin.parents[1]) / origin.parent.name / "reads" / f"{origin.stem}-{build_id}"

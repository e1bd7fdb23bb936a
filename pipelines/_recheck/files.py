"""Hash every file that a chain's manifests name. Remembered hashes are not used."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipelines._progress import progress
from pipelines._workers.tasks import Workers
from shards._manifest import Manifest, Stored, stored


@dataclass(frozen=True)
class HashTask:
    folder: Path
    file: Stored

    @property
    def label(self) -> str:
        return str(self.folder / self.file.name)

    def run(self) -> str | None:
        try:
            found = stored(self.folder / self.file.name, self.folder)
        except FileNotFoundError:
            return f"{self.label} is missing."
        except OSError as error:
            return f"{self.label} cannot be read: {error.strerror}."
        if found.size != self.file.size:
            return f"{self.label} has {found.size:,} bytes and not {self.file.size:,}."
        return None if found.checksum == self.file.checksum else f"{self.label} fails its checksum."


def file_breaches(chain: Sequence[tuple[Path, Manifest]], workers: Workers) -> list[str]:
    tasks = [HashTask(folder.absolute(), file) for folder, each in chain for file in each.stored]
    found: dict[HashTask, str | None] = {}
    with progress("Checking files", sum(task.file.size for task in tasks), "bytes") as bar:

        def done(task: HashTask, breach: str | None) -> None:
            found[task] = breach
            bar.advance(task.file.size)

        workers.submit(tasks, done)
        workers.wait()
    return [breach for task in tasks if (breach := found[task])]

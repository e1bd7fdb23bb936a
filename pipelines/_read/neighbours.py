"""Look for a field in the other files of a part, when one file lacks it.

Safe to hand to a worker: it lists the files itself, and only when it is asked.
"""

import threading
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pipelines._errors import recorded_warnings
from pipelines._read.downloads import comes_by_range, look_into
from pipelines._read.fields import has_field
from pipelines._recipe.model import Part
from pipelines._recipe.read_options import ReadOptions, folder_fields
from pipelines._recipe.templates import Field
from pipelines._runtime.keys import salt_of
from pipelines._storage.hub import Hub
from pipelines._storage.listing import list_files

# A misspelt field must not cost a pass over a whole corpus, so the search ends after this much.
SEARCH_BYTES = 256 << 20
_HEADER_BYTES, _FOOTER_BYTES = 64 << 10, 8 << 20

_lock = threading.Lock()


@dataclass(frozen=True)
class PartFiles:
    part: Part
    options: ReadOptions
    folder: Path
    downloads: Path
    _searched: dict[Field, str | None] = field(default_factory=dict)

    def search(self, field: Field, name: str) -> str | None:
        with _lock:
            if field not in self._searched:
                self._searched[field] = self._search(field, name)
            return self._searched[field]

    def _search(self, field: Field, name: str) -> str | None:
        hub = Hub(self.downloads)
        with recorded_warnings(quietly=True):
            listed = list_files(self.part, self.folder, hub, "", options=self.options)
        files = [file for file in listed if file.name != name]
        if any(folder_fields(file.name, [field]) for file in files):
            return None
        spent = 0
        # In a hashed order, because a column often comes in with the later files.
        for tried, file in enumerate(sorted(files, key=lambda file: salt_of(file.name))):
            if spent > SEARCH_BYTES:
                return (
                    f" It is not in {tried:,} of the {len(files):,} other files either. If only "
                    "some files have it, make those a part of their own."
                )
            look = partial(has_field, name=file.name, field=field, options=self.options)
            if look_into(hub, file, self.options, look):
                return None
            if comes_by_range(file, self.options):
                spent += min(file.size, _FOOTER_BYTES)
            elif file.repo or self.options.format_of(file.name).layout == "json":
                spent += file.size
            else:
                spent += min(file.size, _HEADER_BYTES)
        return " No other file has it either." if files else ""

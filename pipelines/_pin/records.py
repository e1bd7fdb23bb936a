"""What a pinned repository and a listed file are. Plain data, safe to hand to a worker."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Kind = Literal["dataset", "model"]


def is_commit(revision: str | None) -> bool:
    return revision is not None and re.fullmatch(r"[0-9a-f]{40}", revision) is not None


@dataclass(frozen=True, slots=True)
class Repo:
    """A Hub repository at one revision, which is a commit everywhere but in locking."""

    kind: Kind
    name: str
    revision: str

    def __str__(self) -> str:
        return f"{self.name}@{self.revision[:12] if is_commit(self.revision) else self.revision}"


@dataclass(frozen=True, slots=True)
class File:
    name: str  # with slashes, from the repository's root or as the recipe leads to it
    size: int
    path: Path  # where it is, or where `Hub.fetch` will put it
    checksum: str | None = None  # "sha256:..." or "git:..." on the Hub; None for a local file
    repo: Repo | None = None

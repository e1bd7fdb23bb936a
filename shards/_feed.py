"""Serve the batches of a mix and of those before it. A step costs one bisection and a slice."""

import bisect
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from shards._errors import ShardError, refuse_newer
from shards._manifest import find_build, refuse_sweep
from shards._masks import Masks, unpack_masks
from shards._open import OpenMix, open_chain
from shards._results import record
from shards._rows import follows_end
from shards._runs import ShardArray

IGNORED = -100  # the target that PyTorch's losses leave out
_STATE_FORMAT = 1
_Item = TypeVar("_Item")


@dataclass(frozen=True, eq=False)
class Batch:
    """`tokens` is a read-only view of the shard, [rows, seq_len + 1]. `sources` has, for each row,
    an index into `Feed.sources`."""

    tokens: NDArray[np.uint16] | NDArray[np.uint32]
    sources: NDArray[np.int64]
    step: int
    mix: str
    eos: int
    bos: int | None
    masks: Masks | None = None  # as stored, if the mix has a packed source

    @property
    def inputs(self) -> NDArray[np.int64]:
        """[rows, seq_len], a fresh array."""
        return self.tokens[:, :-1].astype(np.int64)

    @property
    def targets(self) -> NDArray[np.int64]:
        """The token after each input, or -100 outside `loss_mask`: [rows, seq_len], fresh."""
        targets = self.tokens[:, 1:].astype(np.int64)
        if self.masks is not None:
            targets[~self.loss_mask] = IGNORED
        return targets

    @property
    def loss_mask(self) -> NDArray[np.bool_]:
        """[rows, seq_len]: whether each target is trained on."""
        if self.masks is None:
            return np.ones(self.tokens[:, 1:].shape, np.bool_)
        return unpack_masks(self.masks, self.tokens.shape[1])[0][:, 1:].copy()

    @property
    def position_ids(self) -> NDArray[np.int64]:
        """[rows, seq_len]: 0 at the start of each row, of each document and of padding."""
        starts = self._starts()
        positions = np.arange(starts.shape[1])
        return positions - np.maximum.accumulate(starts * positions, axis=1)

    @property
    def cu_seqlens(self) -> NDArray[np.int32]:
        """Where each row and document starts in `inputs.ravel()`, and then its length."""
        starts = self._starts()
        return np.append(np.flatnonzero(starts), starts.size).astype(np.int32)

    @property
    def max_seqlen(self) -> int:
        """The longest distance between two of `cu_seqlens`."""
        return int(np.diff(self.cu_seqlens).max(initial=0))

    def micro_batches(self, rows: int) -> list["Batch"]:
        """Consecutive slices of `rows` rows each. Weigh their losses by `loss_mask.sum()`."""
        if rows < 1 or len(self.tokens) % rows:
            raise ShardError(
                f"{len(self.tokens)} rows do not split into micro-batches of {rows}. "
                f"Choose a size that divides {len(self.tokens)}."
            )
        parts = (slice(first, first + rows) for first in range(0, len(self.tokens), rows))
        return [self._rows(part) for part in parts]

    def _rows(self, rows: slice) -> "Batch":
        masks = None if self.masks is None else self.masks[rows]
        return replace(self, tokens=self.tokens[rows], sources=self.sources[rows], masks=masks)

    def _starts(self) -> NDArray[np.bool_]:
        inputs = self.tokens[:, :-1]
        if self.masks is not None:
            return unpack_masks(self.masks, inputs.shape[1])[1]
        starts = np.ones(inputs.shape, np.bool_)
        starts[:, 1:] = follows_end(inputs, self.eos, self.bos)
        return starts


@dataclass(frozen=True)
class Mix:
    """A mix's place in a feed: it serves the steps [start, stop)."""

    name: str
    build_id: str
    start: int
    stop: int
    rows: int
    seq_len: int


@dataclass(frozen=True)
class _Shard:
    mix: Mix
    tokens: ShardArray
    sources: NDArray[np.uint16]
    masks: ShardArray | None
    renumber: NDArray[np.int64]  # from the mix's own numbers of sources to the feed's


class StepNumbers:
    """The numbers from `start` up to `stop`, without those in `skip`."""

    def __init__(self, start: int, stop: int, skip: Sequence[int]) -> None:
        self.start, own = start, [step for step in skip if start <= step < stop]
        self._kept_before = [step - start - number for number, step in enumerate(own)]
        self._places = range(stop - start - len(own))

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> int:
        place = self._places[index]
        return self.start + place + bisect.bisect_right(self._kept_before, place)


class Feed:
    """The batches of the mix in `folder`. Step 0 is the first step of the first mix in its chain.

    `batch` depends on its arguments alone. Iteration goes on from `step`, and moves it. It
    leaves out the steps in `skip`, which keep their numbers and still count in `len`.
    `shares` are the last mix's. `sweep` names the sweep, if the folder is one of its runs.
    """

    def __init__(self, folder: str | os.PathLike[str], *, skip: Iterable[int] = ()) -> None:
        self.folder = Path(folder).expanduser().absolute()
        chain = [each.served() for each in self._open(Path(folder).expanduser())]
        self._last = last = chain[-1].manifest
        self.shares = last.shares
        self.sweep = store.manifest.name if (store := chain[-1].store) else None
        self.build_id = last.build_id
        self.vocab_size, self.eos, self.bos = last.vocab_size, last.eos, last.bos
        self.has_masks = any(each.manifest.has_masks for each in chain)
        self._step = 0
        self._jumps, self._jumped_to = 0, 0
        self._validation = chain[-1].validation
        self._text_bytes = {each.source: each.text_bytes for each in last.validation}
        self._shards: list[_Shard] = []
        self._starts: list[int] = []

        numbers: dict[str, int] = {}
        mixes: list[Mix] = []
        start = 0
        for each in chain:
            own = each.manifest
            mix = Mix(own.name, own.build_id, start, start + each.steps, own.rows, own.seq_len)
            mixes.append(mix)
            renumber = np.array([numbers.setdefault(s.name, len(numbers)) for s in own.sources])
            for name in each.validation:
                numbers.setdefault(name, len(numbers))
            for tokens, sources, masks in zip_longest(each.tokens, each.sources, each.masks):
                self._shards.append(_Shard(mix, tokens, sources, masks, renumber))
                self._starts.append(start)
                start += len(tokens)
        self.mixes = tuple(mixes)
        self.sources = list(numbers)
        self._skip = tuple(sorted(set(map(self._skippable, skip))))

    @staticmethod
    def _open(folder: Path) -> list[OpenMix]:
        refuse_sweep(folder)
        return open_chain(folder)

    @property
    def step(self) -> int:
        """Where iteration goes on. Setting it also moves a loop that is under way."""
        return self._step

    @step.setter
    def step(self, step: int) -> None:
        # Skipping ten batches when only three are left ends the loop.
        self._step = self._jumped_to = self._position(min(step, len(self)))
        self._jumps += 1

    def __len__(self) -> int:
        return self.mixes[-1].stop

    def __repr__(self) -> str:
        return f"<Feed of {str(self.folder)!r}, at step {self.step:,} of {len(self):,}>"

    def batch(self, step: int, rank: int = 0, world_size: int = 1) -> Batch:
        """The rows of `step` that fall to `rank`. Ranks take consecutive, equal slices."""
        step = operator.index(step)
        shard, within = self._find(step)
        rows = _slice(shard.mix, rank, world_size)
        sources = shard.renumber.take(shard.sources[within, rows])
        tokens = shard.tokens[within, rows]
        masks = None if shard.masks is None else shard.masks[within, rows]
        return Batch(tokens, sources, step, shard.mix.name, self.eos, self.bos, masks)

    def mix_at(self, step: int) -> Mix:
        return self._find(step)[0].mix

    def batches(
        self, start: int | None = None, *, rank: int = 0, world_size: int = 1
    ) -> Iterator[Batch]:
        """The batches from `start` (by default `step`) to the end."""
        start = self.step if start is None else self._position(start)
        self._check_world(start, rank, world_size)
        self._step = start

        def serve(steps: StepNumbers) -> Iterator[Batch]:
            return (self.batch(steps[index], rank, world_size) for index in range(len(steps)))

        return self._walk(start, self._jumps, serve)

    def __iter__(self) -> Iterator[Batch]:
        return self.batches()

    def validation(self, seq_len: int | None = None) -> dict[str, Batch]:
        """Each source's held-out documents as one batch, in rows of the last mix's length or of
        `seq_len`. Tokens that fill no last row are left out, unless the source is packed."""
        last = self.mixes[-1]
        seq_len = last.seq_len if seq_len is None else seq_len
        if seq_len < 1:
            raise ShardError(f"seq_len should be at least 1, not {seq_len}.")
        batches = {}
        for name, documents in self._validation.items():
            rows, masks = documents.rows(seq_len)
            if not len(rows) and masks is not None:
                raise ShardError(
                    f"No validation conversation of {name!r} has a trained turn within "
                    f"{seq_len:,} + 1 tokens. Pass a larger seq_len."
                )
            if not len(rows):
                raise ShardError(
                    f"The validation documents of {name!r} have {len(documents.tokens):,} tokens, "
                    f"too few for a row of {seq_len:,} + 1. Pass a smaller seq_len, or raise the "
                    "source's validation_documents."
                )
            sources = np.full(len(rows), self.sources.index(name))
            batches[name] = Batch(rows, sources, -1, last.name, self.eos, self.bos, masks)
        return batches

    def validation_documents(self) -> dict[str, list[NDArray[Any]]]:
        """Each source's held-out documents, whole and with their markers, as read-only views."""
        return {
            name: [own.tokens[start:stop] for start, stop in pairwise(own.edges.tolist())]
            for name, own in self._validation.items()
        }

    @property
    def validation_bytes(self) -> dict[str, int]:
        """The UTF-8 bytes of the text of each source's held-out documents."""
        known = {name: size for name, size in self._text_bytes.items() if size is not None}
        if known != self._text_bytes:
            raise ShardError(
                f"{self.folder} was built before cleanmix recorded the bytes of validation text. "
                "Decode validation_documents() with its tokenizer, and count their bytes."
            )
        return known

    def record(self, results: Mapping[str, float]) -> None:
        """Store results of this run of a sweep, such as losses. Lower must be better."""
        if self.sweep is None:
            raise ShardError(
                f"{self.folder} is a mix, and only a sweep's runs keep results. Record them only "
                f"`if feed.sweep`. Nothing was stored of {results}."
            )
        record(self.folder, self.sweep, self._last, results)

    def state_dict(self) -> dict[str, Any]:
        """Where iteration stands, as plain values. It is the same on every rank."""
        return {"format": _STATE_FORMAT, "build_id": self.build_id, "step": self.step}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a state of this build, or of another mix that served the same until then."""
        self.step = self._step_of(state)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (type(self), self.folder, self.build_id, self.step, self._skip)

    def _step_of(self, state: Mapping[str, Any]) -> int:
        kinds = {"format": int, "build_id": str, "step": int}
        known = isinstance(state, Mapping) and isinstance(state.get("format"), int)
        if known:
            refuse_newer("This state", state["format"], _STATE_FORMAT)
        if not known or not all(isinstance(state.get(key), kind) for key, kind in kinds.items()):
            raise ShardError(f"This is not what Feed.state_dict() returns: {state!r:.200}")
        step, saved = state["step"], state["build_id"]
        own = {mix.build_id: mix for mix in self.mixes}
        found = None if saved in own else find_build(self.folder, saved)
        theirs = Feed(found).mixes if found else ()
        shared = [each for each in theirs if each.build_id in own]
        # Another build of one of these same mixes means a rebuild, which must not pass in silence.
        is_branch = shared and all(mix.name != theirs[-1].name for mix in self.mixes)
        if is_branch and step <= min(shared[-1].stop, own[shared[-1].build_id].stop):
            return self._position(step)
        if (mix := own.get(saved)) is None:
            place = f"Feed({str(found)!r})" if found else "the mix that it was saved from"
            raise ShardError(
                f"This state is from build {saved}, but {self.folder} holds build "
                f"{self.build_id}. Open {place}, or use batches(start={step}) if you mean to go "
                "on with other data."
            )
        if mix is not self.mixes[-1] and step > mix.stop:
            raise ShardError(
                f"This state is at step {step:,} of {mix.name!r}, but {self.folder} branches off "
                f"at step {mix.stop:,}. Load a checkpoint from that step or before."
            )
        return self._position(step)

    def _find(self, step: int) -> tuple[_Shard, int]:
        if not 0 <= step < self.mixes[-1].stop:
            raise IndexError(f"There is no step {step:,}: the steps are 0 to {len(self) - 1:,}.")
        at = bisect.bisect_right(self._starts, step) - 1
        return self._shards[at], step - self._starts[at]

    def _position(self, step: int) -> int:
        if not 0 <= step <= len(self):
            raise ShardError(f"Cannot start at step {step:,}: the feed has {len(self):,} steps.")
        return operator.index(step)

    def _skippable(self, step: int) -> int:
        if not isinstance(step, int | np.integer) or not 0 <= step < len(self):
            raise ShardError(
                f"Cannot skip {step!r:.40}. Give `skip` whole numbers from 0 to {len(self) - 1:,}, "
                "such as [7, *range(20, 30)]."
            )
        return int(step)

    def _steps(self, start: int) -> StepNumbers:
        return StepNumbers(start, len(self), self._skip)

    def _check_world(self, start: int, rank: int, world_size: int) -> None:
        """A later mix that does not split must stop the run now, and not days into it."""
        for mix in self.mixes:
            if mix.stop > start:
                _slice(mix, rank, world_size)

    def _walk(
        self, start: int, jumps: int, serve: Callable[[StepNumbers], Iterator[_Item]]
    ) -> Iterator[_Item]:
        """An item for each step. `serve` is called anew when `step` is set to another place.

        Only setting `step` moves a loop, so that several loops over one feed, such as one for each
        rank, leave each other alone. `jumps` is how often it had been set when this loop was made.
        """
        steps, index = self._steps(start), 0
        items = serve(steps)
        while True:
            if jumps != self._jumps:
                jumps = self._jumps
                if self._jumped_to != start:
                    start = self._jumped_to
                    steps, index = self._steps(start), 0
                    items = serve(steps)
            if index == len(steps):
                self._step = len(self)
                return
            item = next(items)
            self._step = start = steps[index] + 1
            index += 1
            yield item


def _slice(mix: Mix, rank: int, world_size: int) -> slice:
    if not 0 <= rank < world_size:
        raise ShardError(f"There is no rank {rank} in a world of size {world_size}.")
    rows, left = divmod(mix.rows, world_size)
    if left:
        raise ShardError(
            f"The {mix.rows} rows of {mix.name!r} do not split over {world_size} ranks. Use a "
            f"world size that divides {mix.rows}, or change `rows` in the recipe."
        )
    return slice(rank * rows, (rank + 1) * rows)


def _reopen(
    kind: type[Feed], folder: Path, build_id: str, step: int, skip: tuple[int, ...]
) -> Feed:
    """A loader's new workers come here, so they must find a build that a run has moved."""
    feed = kind(find_build(folder, build_id) or folder)
    if feed.build_id != build_id:
        raise ShardError(
            f"{folder} has been rebuilt: this feed was opened on build {build_id}, and it now "
            f"holds build {feed.build_id}. No folder beside it keeps the old one."
        )
    feed.step, feed._skip = step, skip
    return feed

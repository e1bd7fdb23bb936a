"""Train with transformers' `Trainer` on a feed. Needs transformers and PyTorch.

    args = TrainingArguments("run", per_device_train_batch_size=8, gradient_accumulation_steps=4)
    FeedTrainer(model, args, feed=Feed("out/decay_mix")).train()

An optimizer's step is a step of the feed, and each process gets the rows that `Feed.batch` gives
its rank. Resuming reads none of the batches that came before.
"""

import inspect
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any, cast

from shards._errors import ShardError
from shards._feed import IGNORED, Batch, Feed, StepNumbers

try:
    import torch
    from torch.nn.functional import cross_entropy
    from torch.utils.data import DataLoader, Dataset, default_collate
    from transformers import Trainer, TrainerCallback
except ModuleNotFoundError as error:
    error.add_note("shards.transformers needs transformers: pip install 'transformers[torch]>=5'")
    raise

__all__ = ["FeedTrainer"]

_STATE_KEY = "Feed"
_MEAN_TARGETS = "mean_targets"
_DEFAULT_EPOCHS = 3


class FeedTrainer(Trainer):
    """A `Trainer` that goes once through `feed`, in order, from its `step`.

    `positions` keeps a row's documents from attending to each other. By default that holds in the
    mixes that have a packed source. If `args` ask for evaluation and there is no `eval_dataset`,
    each source's validation documents are one. A sweep's run gets their losses as its results.
    """

    def __init__(
        self,
        model: Any = None,
        args: Any = None,
        *,
        feed: Feed,
        positions: bool | None = None,
        **options: Any,
    ) -> None:
        own_evaluation = options.get("eval_dataset") is not None
        for name in ["train_dataset"] if own_evaluation else ["train_dataset", "data_collator"]:
            if options.get(name) is not None:
                raise ShardError(f"The feed makes the batches. Leave out {name}.")
        if args is not None and args.do_eval and not own_evaluation:
            if not (held_out := _held_out(feed, positions)):
                raise ShardError(
                    f"{feed.folder} has no validation documents. Set validation_documents for a "
                    "source, or give an eval_dataset."
                )
            options["eval_dataset"] = held_out
        super().__init__(model, args, **options)
        if (feed.has_masks if positions is None else positions) and self.args.n_gpu > 1:
            raise ShardError(
                "`positions`, which is on for packed rows, needs one process for each GPU. "
                "DataParallel would split the documents' lengths wrongly. Start with torchrun."
            )
        taken = inspect.signature(self.model.forward).parameters.values()
        self._lengths = any(each.kind == each.VAR_KEYWORD for each in taken)
        self.feed, self._positions, self._steps = feed, positions, feed._steps(feed.step)
        self.add_callback(_Place(feed, self._steps))

    def train(self, *arguments: Any, **options: Any) -> Any:
        held_out = _held_out(self.feed, self._positions) if self.feed.sweep else {}
        output = super().train(*arguments, **options)
        if held_out and self.state.global_step == len(self._steps):
            losses = {}
            for source, rows in held_out.items():
                loop = self.evaluation_loop(self.get_eval_dataloader(rows), "Validation", True)
                losses[source] = loop.metrics["eval_loss"]
            if self.is_world_process_zero():
                self.feed.record(losses)
        return output

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        rows = self.eval_dataset[eval_dataset] if isinstance(eval_dataset, str) else eval_dataset
        if not isinstance(rows, _HeldOut):
            return super().get_eval_dataloader(eval_dataset)
        collate = partial(_collated, default_collate, self._lengths)
        loader = DataLoader(cast(Dataset[Any], rows), self.args.eval_batch_size, collate_fn=collate)
        return self.accelerator.prepare(loader)

    def prediction_step(
        self, model: Any, inputs: Any, prediction_loss_only: bool, ignore_keys: Any = None
    ) -> Any:
        """`Trainer` averages over rows, so a row's loss is its sum over a mean row's targets."""
        if _MEAN_TARGETS not in inputs:
            return super().prediction_step(model, inputs, prediction_loss_only, ignore_keys)
        inputs = self._prepare_inputs(inputs)
        labels, targets, mean = map(inputs.pop, ("labels", "shift_labels", _MEAN_TARGETS))
        with torch.no_grad(), self.compute_loss_context_manager():
            logits = model(**inputs).logits
        losses = cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), reduction="none")
        # This leaves out the rows that are repeated to give every process a last batch.
        loss = self.accelerator.gather_for_metrics(losses.view_as(targets).sum(1) / mean).mean()
        return (loss, None, None) if prediction_loss_only else (loss, logits, labels)

    def get_train_dataloader(self) -> DataLoader[Any]:
        args = self.args
        _require_one_pass(args, self._steps)
        args.num_train_epochs = min(args.num_train_epochs, 1)
        accumulation = args.gradient_accumulation_steps
        # Fewer than the processes, under tensor or context parallelism.
        ranks = self.get_total_train_batch_size(args) // (self._train_batch_size * accumulation)
        _require_whole_steps(self.feed, self._steps, args.train_batch_size, accumulation, ranks)
        # Any other loss shifts `labels` itself, and so goes without each row's last target.
        own_loss = self.label_smoother or self.compute_loss_func
        targets = self.model_accepts_loss_kwargs and not own_loss
        loader = DataLoader(
            _MicroBatches(self.feed, self._steps, ranks, accumulation, targets, self._positions),
            # accelerate can deal out and skip only batches, so each item is a batch of one.
            batch_size=1,
            collate_fn=partial(_collated, itemgetter(0), self._lengths),
            num_workers=args.dataloader_num_workers,
            pin_memory=args.dataloader_pin_memory,
            prefetch_factor=args.dataloader_prefetch_factor,
        )
        prepared: DataLoader[Any] = self.accelerator.prepare(loader)
        if len(prepared) != len(self._steps) * accumulation:
            raise ShardError(
                "accelerate does not deal the feed's micro-batches out to the ranks in turn. "
                "Leave out `accelerator_config` and sequence parallelism, or use FeedLoader."
            )
        return prepared

    def num_examples(self, dataloader: Any) -> int:
        if isinstance(dataloader.dataset, _MicroBatches):
            return len(dataloader.dataset) * int(self.args.train_batch_size)
        return int(super().num_examples(dataloader))


class _HeldOut(list[dict[str, torch.Tensor]]):
    """A source's validation rows."""


@dataclass(frozen=True)
class _MicroBatches(Dataset[dict[str, torch.Tensor]]):
    """In the order in which accelerate deals them out: one to each rank in turn."""

    feed: Feed
    steps: StepNumbers
    ranks: int
    accumulation: int
    targets: bool
    positions: bool | None

    def __len__(self) -> int:
        return len(self.steps) * self.accumulation * self.ranks

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        turns, rank = divmod(index, self.ranks)
        place, turn = divmod(turns, self.accumulation)
        part, parts = rank * self.accumulation + turn, self.ranks * self.accumulation
        batch = self.feed.batch(self.steps[place], part, parts)
        return _tensors(batch, self.targets, self.positions)


def _tensors(batch: Batch, targets: bool, positions: bool | None) -> dict[str, torch.Tensor]:
    # The model shifts `labels` by one. Where there are `shift_labels`, it takes those instead.
    labels = batch.inputs
    if batch.masks is not None:
        labels[:, 0], labels[:, 1:] = IGNORED, batch.targets[:, :-1]
    arrays = {"input_ids": batch.inputs, "labels": labels}
    if targets:
        arrays["shift_labels"] = batch.targets
    if batch.masks is not None if positions is None else positions:
        arrays["position_ids"] = batch.position_ids
    return {name: torch.from_numpy(each) for name, each in arrays.items()}


def _collated(collate: Any, lengths: bool, items: list[Any]) -> dict[str, Any]:
    """Flash attention finds the documents from `position_ids` only in a batch of one row, and so
    is told their `lengths`. The other kinds find them only when the model keeps no cache."""
    batch: dict[str, Any] = collate(items)
    if not lengths or "position_ids" not in batch:
        return batch
    positions = batch["position_ids"].flatten()
    starts = torch.nonzero(positions == 0).flatten()
    edges = torch.cat([starts, torch.tensor([len(positions)])]).int()
    longest = int(positions.max()) + 1
    for side in "qk":
        batch |= {f"cu_seq_lens_{side}": edges, f"max_length_{side}": longest}
    return batch | {"use_cache": False}


def _held_out(feed: Feed, positions: bool | None) -> dict[str, _HeldOut]:
    found = {}
    for source, batch in feed.validation().items():
        own = _tensors(batch, True, positions)
        own[_MEAN_TARGETS] = torch.full([len(batch.tokens)], batch.loss_mask.sum(1).mean().item())
        rows = zip(*own.values(), strict=True)
        found[source] = _HeldOut(dict(zip(own, row, strict=True)) for row in rows)
    return found


class _Place(TrainerCallback):
    """Keeps the feed's state in trainer_state.json, and holds a resumed run to it."""

    def __init__(self, feed: Feed, steps: StepNumbers) -> None:
        self.feed, self.steps = feed, steps

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        step = self.steps[state.global_step - 1] + 1
        state.stateful_callbacks[_STATE_KEY] = self.feed.state_dict() | {"step": step}

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not (done := state.global_step):
            return
        if _STATE_KEY not in state.stateful_callbacks:
            raise ShardError(
                "This checkpoint was not saved by FeedTrainer, so its place in the feed is not "
                "known. Load its model with from_pretrained, set feed.step, and do not resume."
            )
        saved = self.feed._step_of(state.stateful_callbacks[_STATE_KEY])
        if done > len(self.steps) or self.steps[done - 1] + 1 != saved:
            raise ShardError(
                f"This checkpoint reached step {saved:,} of the feed in {done:,} updates, and this "
                "feed would not. Give it the `step` that the run began with, and the same `skip` "
                f"below {saved:,}."
            )


def _require_one_pass(args: Any, steps: StepNumbers) -> None:
    if args.ignore_data_skip:
        raise ShardError("ignore_data_skip would start the feed again on resuming. Leave it out.")
    if args.max_steps > len(steps) or not len(steps):
        raise ShardError(
            f"The feed has {len(steps):,} steps to serve, too few for this run. Leave out "
            "max_steps, or set feed.step back, or add steps to the recipe."
        )
    if args.num_train_epochs > 1 and args.num_train_epochs != _DEFAULT_EPOCHS:
        raise ShardError(
            "A feed is read once. Leave out num_train_epochs, and repeat a source with "
            "max_epochs in the recipe."
        )


def _require_whole_steps(
    feed: Feed, steps: StepNumbers, micro_batch: int, accumulation: int, ranks: int
) -> None:
    """A later mix with other rows keeps the number of micro-batches, and changes their size."""
    first, parts = feed.mix_at(steps[0]), accumulation * ranks
    if micro_batch * parts != first.rows:
        raise ShardError(
            f"A step of {first.name!r} has {first.rows} rows, but per_device_train_batch_size x "
            f"gradient_accumulation_steps x processes is {micro_batch} x {accumulation} x {ranks}. "
            f"Make their product {first.rows}."
        )
    for mix in feed.mixes:
        if mix.start > first.start and mix.rows % parts:
            raise ShardError(
                f"The {mix.rows} rows of {mix.name!r} do not split into {parts} micro-batches. "
                f"Make gradient_accumulation_steps x processes divide {mix.rows}."
            )

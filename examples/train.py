"""Train a tiny transformer on a mix and those before it, on a CPU.

    datatrove init && datatrove run decay_mix
    python train.py out/decay_mix --stop-at 60     # stops, as if it were interrupted
    python train.py out/decay_mix                  # goes on from checkpoint.pt

On each run of a sweep, as with out/search/run-*, it also records each source's validation loss.
Needs PyTorch: pip install torch. The lines that concern data use `feed` or `batch`.
"""

import argparse
import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from shards import Batch, Feed, ShardError

WIDTH, LAYERS, HEADS = 64, 2, 4
LEARNING_RATE = 3e-3
MICRO_BATCHES = 2


class Model(nn.Module):
    def __init__(self, vocab_size: int, seq_len: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocab_size, WIDTH)
        self.positions = nn.Embedding(seq_len, WIDTH)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, 0.0, batch_first=True)
            for _ in range(LAYERS)
        )
        self.head = nn.Linear(WIDTH, vocab_size)

    def forward(self, batch: Batch) -> Tensor:
        """The mean loss of the batch."""
        inputs, targets = torch.from_numpy(batch.inputs), torch.from_numpy(batch.targets)
        hidden = self.tokens(inputs) + self.positions(torch.from_numpy(batch.position_ids))
        mask = nn.Transformer.generate_square_subsequent_mask(inputs.shape[1])
        for layer in self.layers:
            hidden = layer(hidden, mask, is_causal=True)
        return nn.functional.cross_entropy(self.head(hidden).flatten(0, 1), targets.flatten())


def learning_rate(feed: Feed, step: int) -> float:
    """Constant, and then falling to zero through the last of several mixes."""
    last = feed.mixes[-1]
    left = (last.stop - step) / (last.stop - last.start) if len(feed.mixes) > 1 else 1
    return LEARNING_RATE * min(1, left)


def bits(model: Model, feed: Feed, document: np.ndarray) -> float:
    """What the document's text costs. Markers are not text, so they are only context."""
    tokens = document[:-1] if feed.bos is not None else np.roll(document, 1)
    seq_len, nats = feed.mixes[-1].seq_len, 0.0
    for start in range(0, len(tokens) - 1, seq_len):
        row = tokens[None, start : start + seq_len + 1]
        batch = Batch(row, np.zeros(1, np.int64), -1, "validation", feed.eos, feed.bos)
        nats += model(batch).item() * batch.targets.size
    return nats / math.log(2)


@torch.no_grad()
def validate(model: Model, feed: Feed) -> None:
    """Unlike the loss, bits per byte can be compared between tokenizers."""
    losses = {}
    for source, batch in feed.validation().items():
        row_losses = [model(row).item() for row in batch.micro_batches(1)]
        losses[source] = np.average(row_losses, weights=batch.loss_mask.sum(axis=1))
        print(f"  validation loss of {source}: {losses[source]:.4f}")
    if feed.sweep and losses and feed.step == len(feed):
        feed.record(losses)
    try:
        sizes = feed.validation_bytes
    except ShardError as error:
        print(f"  no bits per byte: {error}")
        return
    for source, documents in feed.validation_documents().items():
        total = sum(bits(model, feed, each) for each in documents)
        print(f"  bits per byte of {source}: {total / sizes[source]:.4f}")


def train(feed: Feed, checkpoint: Path, stop_at: int | None, log_every: int, seed: int = 0) -> None:
    torch.manual_seed(seed)
    model = Model(feed.vocab_size, max(mix.seq_len for mix in feed.mixes))
    optimizer = torch.optim.AdamW(model.parameters())
    parts = {"feed": feed, "model": model, "optimizer": optimizer}
    if checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)
        print(f"resuming {checkpoint} at step {feed.step} of {len(feed)}")

    for batch in feed:
        optimizer.param_groups[0]["lr"] = learning_rate(feed, batch.step)
        rows = len(batch.tokens)
        micro_batches = batch.micro_batches(rows if rows % MICRO_BATCHES else rows // MICRO_BATCHES)
        loss = 0.0
        for micro_batch in micro_batches:
            # Packed rows differ in how many of their tokens are trained on.
            part = model(micro_batch) * (micro_batch.loss_mask.sum() / batch.loss_mask.sum())
            part.backward()
            loss += part.item()
        optimizer.step()
        optimizer.zero_grad()

        if batch.step % log_every == 0:
            print(f"step {batch.step} ({batch.mix}): loss {loss:.4f}")
        ends_mix = feed.step == feed.mix_at(batch.step).stop
        if ends_mix:
            validate(model, feed)
        if ends_mix or feed.step == stop_at:
            partial = checkpoint.with_name(f"{checkpoint.name}.tmp")
            torch.save({name: each.state_dict() for name, each in parts.items()}, partial)
            partial.replace(checkpoint)
        if feed.step == stop_at:
            break


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="*", default=["out/decay_mix"], help="of a mix or of runs")
    parser.add_argument("--checkpoint", type=Path, help="checkpoint.pt, or one for each run")
    parser.add_argument("--stop-at", type=int, help="save and stop before this step")
    parser.add_argument("--log-every", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0, help="of the model's first weights")
    options = parser.parse_args()
    try:
        for feed in map(Feed, options.folders):
            own = f"-{feed.build_id}-{options.seed}" if feed.sweep else ""
            checkpoint = options.checkpoint or Path(f"checkpoint{own}.pt")
            train(feed, checkpoint, options.stop_at, options.log_every, options.seed)
    except ShardError as error:
        raise SystemExit(f"error: {error}") from None

"""nanoGPT samples windows at random, so it gets each source's stream, one mix at a time."""

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shards._disk import write_whole
from shards._export.dataset import (
    GPT2_EOS,
    GPT2_VOCABULARY,
    Dataset,
    Job,
    Trainer,
    interval,
    micro_batch,
    write_blocks,
)

_USUAL_WARMUP = 2000


def _write(data: Dataset, folder: Path) -> None:
    spans = (
        span[1:] if number else span
        for stream in data.streams()
        for number, span in enumerate(stream)
    )
    write_blocks(folder / "train.bin", spans)
    if data.job.validation:
        write_blocks(folder / "val.bin", data.job.validation)
    # Without this file its scripts assume GPT-2's tokenizer.
    if not _is_gpt2(data):
        write_whole(folder / "meta.pkl", pickle.dumps(_meta(data), protocol=4))


def _is_gpt2(data: Dataset) -> bool:
    return (data.shape.vocab_size, data.shape.eos) == (GPT2_VOCABULARY, GPT2_EOS)


def _meta(data: Dataset) -> dict[str, Any]:
    """sample.py looks up each character of a prompt in `stoi`, and each id it draws in `itos`."""
    size, decode = data.shape.vocab_size, data.job.texts
    texts = decode() if decode else [f"<{number}>" for number in range(size)]
    # A line break is its default prompt.
    characters = {"\n": data.shape.eos} | {t: n for n, t in enumerate(texts) if len(t) == 1}
    return {"vocab_size": size, "stoi": characters, "itos": dict(enumerate(texts))}


def _settings(data: Dataset) -> Iterator[str]:
    job, rows, block_size = data.job, _rows(data), _block_size(data.job)
    batch_size = micro_batch(rows // job.world_size, block_size)
    yield f"dataset = {str(data.folder)!r}"
    yield f"init_from = {'resume' if data.number else 'scratch'!r}"
    yield f"block_size = {block_size}"
    yield f"batch_size = {batch_size}"
    yield f"gradient_accumulation_steps = {rows // batch_size}"
    yield f"max_iters = {data.stop}  # counted from the first mix"
    yield f"eval_interval = {interval(data.stop)}  # it saves only then, so this divides max_iters"
    yield "always_save_checkpoint = True"
    yield f"warmup_iters = {min(_USUAL_WARMUP, job.steps // 10)}"
    yield f"lr_decay_iters = {job.steps}"


def _block_size(job: Job) -> int:
    """A resumed model keeps the one that it began with."""
    return job.datasets[0].shape.seq_len


def _rows(data: Dataset) -> int:
    """As many tokens as the mix has in a step, or the nearest that the ranks can share."""
    ranks, tokens = data.job.world_size, data.shape.rows * data.shape.seq_len
    return ranks * max(1, round(tokens / _block_size(data.job) / ranks))


def _notes(job: Job) -> Iterator[str]:
    block_size = _block_size(job)
    yield "Save each mix's settings in a file, and run `python train.py FILE` on each in turn."
    yield (
        "nanoGPT samples at random offsets, so it never sees about 37% of the tokens, and sees "
        "others twice or more. To keep every batch as it was built, use shards.Feed."
    )
    if job.validation_tokens <= block_size:
        yield (
            f"train.py will stop: it needs over {block_size:,} validation tokens, and there are "
            f"{job.validation_tokens:,}. Raise a source's validation_documents, and export again."
        )
    for data in job.datasets:
        if data.shape.seq_len != block_size:
            yield (
                f"It cannot change block_size on resuming, so a step of {data.shape.name} is "
                f"{_rows(data):,} rows of {block_size:,} tokens, and not {data.shape.rows:,} of "
                f"{data.shape.seq_len:,}."
            )
    if not _is_gpt2(job.datasets[0]):
        yield (
            "sample.py encodes a prompt one character at a time, and cannot print a character "
            "that takes several tokens."
            if job.texts
            else "sample.py prints ids, as this mix has no tokenizer.json."
        )


TRAINER = Trainer(_write, _settings, _notes, keeps_order=False, only_uint16=True)

"""Mix folders made straight from token streams, with no recipe behind them."""

from dataclasses import replace
from fractions import Fraction
from functools import partial

import numpy as np

from shards._manifest import (
    Manifest,
    Parent,
    Share,
    read_chain,
    read_manifest,
    stored,
    write_manifest,
)
from shards._rows import JoinedRows
from shards._schedule import Schedule
from shards._validation import ValidationDocuments
from shards._write import write_shard, write_validation

EOS = 0


def stream(name, length=20_000, vocab_size=1000):
    """A source's tokens: random, with a document's end about every 12."""
    random = np.random.default_rng(list(name.encode()))
    tokens = random.integers(1, vocab_size, length)
    tokens[random.random(length) < 1 / 12] = EOS
    return tokens


def make_mix(
    folder,
    shares,
    steps,
    *,
    rows=8,
    seq_len=16,
    after=None,
    after_step=None,
    shard_steps=3,
    vocab_size=1000,
    bos=None,
    build_id=None,
    validation=(),
    streams=None,
):
    names = sorted(shares)
    exact = [Fraction(shares[name], sum(shares.values())) for name in names]
    dtype = "uint16" if vocab_size <= 2**16 else "uint32"
    streams = streams or {name: stream(name, vocab_size=vocab_size) for name in names}
    parent, cursors = None, dict.fromkeys(names, 0)
    if after:
        earlier = read_manifest(after)
        parent = Parent(earlier.name, earlier.build_id, after_step or earlier.steps)
        cursors |= _cursors(after, parent.steps)
    starts = np.array([cursors[name] for name in names])
    schedule = Schedule(exact, rows, steps)
    shards = [
        write_joined(
            folder,
            number,
            schedule.counts(first, min(first + shard_steps, steps)),
            starts + schedule.totals(first) * seq_len,
            seq_len,
            dtype,
            lambda source, start, stop: streams[names[source]][start:stop].astype(dtype),
        )
        for number, first in enumerate(range(0, steps, shard_steps))
    ]
    held_out = [
        write_validation(
            folder, n, name, ValidationDocuments(np.array(ids, dtype), None, EOS, bos), seq_len
        )
        for n, (name, ids) in enumerate(dict(validation).items())
    ]
    sources = zip(names, exact, schedule.totals(steps).tolist(), strict=True)
    manifest = Manifest(
        name=folder.name,
        build_id=build_id or f"{folder.name}-1",
        parent=parent,
        steps=steps,
        rows=rows,
        seq_len=seq_len,
        dtype=dtype,
        vocab_size=vocab_size,
        eos=EOS,
        bos=bos,
        ramp_steps=0,
        sources=tuple(Share(n, str(s), str(s), total, cursors[n]) for n, s, total in sources),
        shards=tuple(shards),
        validation=tuple(held_out),
    )
    write_manifest(manifest, folder)
    return folder


def make_chain(out, **options):
    """`stable`, 10 steps of a and c, and then `decay`, 5 steps of a, b and c."""
    stable = make_mix(out / "stable", {"a": 1, "c": 2}, 10, **options)
    return make_mix(out / "decay", {"a": 2, "b": 3, "c": 5}, 5, after=stable, **options)


def mend_checksums(folder):
    """Make the manifest agree with files that a test has changed."""
    manifest = read_manifest(folder)

    def again(file):
        return stored(folder / file.name, folder)

    shards = [
        replace(
            s, tokens=again(s.tokens), sources=again(s.sources), masks=s.masks and again(s.masks)
        )
        for s in manifest.shards
    ]
    validation = [replace(each, tokens=again(each.tokens)) for each in manifest.validation]
    files = tuple(map(again, manifest.files))
    write_manifest(replace(manifest, shards=shards, validation=validation, files=files), folder)


def write_joined(folder, number, counts, cursors, seq_len, dtype, read):
    """A shard of the streams that `read(source, start, stop)` gives."""
    rows = [JoinedRows(partial(read, n), int(start), seq_len) for n, start in enumerate(cursors)]
    return write_shard(folder, number, counts, [each.read for each in rows], seq_len, dtype)


def _cursors(folder, steps):
    cursors = {}
    for _, mix in reversed(read_chain(folder)):
        shares = [Fraction(each.share) for each in mix.sources]
        for each, rows in zip(
            mix.sources, Schedule(shares, mix.rows, mix.steps).totals(steps), strict=True
        ):
            cursors.setdefault(each.name, each.cursor + int(rows) * mix.seq_len)
        steps = mix.parent and mix.parent.steps
    return cursors

"""Small projects on disk, and what their shards hold once decoded."""

import copy
import json
import random
import shutil
from pathlib import Path

import numpy as np
import tomli_w

import pipelines
from pipelines._recipe.load import parse_recipe, read_toml
from pipelines._stages.tokens.encoder import open_json
from shards import Feed

TOKENIZER = Path(__file__).with_name("tokenizer.json")  # the golden bytes depend on it
QUESTION = "which of the seven lighthouse keepers rowed out first on the night the ferry was lost"
SHORT = "why do the northern geese leave the lake before sunrise"
_WORDS = ("apple", "river", "stone", "cloud", "green", "little", "house", "walks", "under")


def texts(name, count, words=(3, 20)):
    """Different documents, each starting with its source's name and its number."""
    rng = random.Random(name)
    return [
        f"{name} {n} " + " ".join(rng.choices(_WORDS, k=rng.randint(*words))) for n in range(count)
    ]


def load_recipe(path):
    return parse_recipe(read_toml(path), path)


def count_tokens(documents):
    import pyarrow as pa

    encoder = open_json(TOKENIZER, 0, None)
    return int(encoder.encode(pa.array(documents, pa.large_string()))[1].sum())


class Project:
    """`tables` is the recipe, which is written out before each command."""

    def __init__(self, folder):
        self.folder, self.out = folder, folder / "out"
        self.write("quiz.jsonl", [{"question": QUESTION}, {"question": SHORT}])
        (folder / "tokenizer.json").write_bytes(TOKENIZER.read_bytes())
        self.tables = {
            "tokenizer": {"path": "tokenizer.json", "eos": "<|endoftext|>"},
            "batch": {"rows": 8, "seq_len": 16},
            "sources": {},
            "evals": {"quiz": {"files": "quiz.jsonl", "question": "{question}"}},
            "mixes": {},
        }

    def copy_to(self, folder):
        """With all that it has built, which is quicker than building that again."""
        other = Project(shutil.copytree(self.folder, folder))
        other.tables = copy.deepcopy(self.tables)
        return other

    def write(self, name, rows):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        rows = (row if isinstance(row, dict) else {"text": row} for row in rows)
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))

    def source(self, name, rows, files=1, **keys):
        """Each file is one unit with the fixture `small_windows`."""
        each = -(-len(rows) // files)
        for number in range(-(-len(rows) // each) if rows else 1):
            self.write(f"{name}/{number:03d}.jsonl", rows[number * each : (number + 1) * each])
        self.tables["sources"][name] = {"files": f"{name}/*.jsonl", **keys}
        return rows

    def mix(self, name, steps, shares, **keys):
        self.tables["mixes"][name] = {"steps": steps, "shares": shares, **keys}

    def lock_algorithm(self, number):
        lock = f'format = 1\n\n[recipes."sources.toml"]\nalgorithm = {number}\n'
        (self.folder / "sources.lock").write_text(lock)
        return self

    @property
    def recipe(self):
        path = self.folder / "sources.toml"
        path.write_text(tomli_w.dumps(self.tables))
        return path

    def run(self, mix="main", **options):
        return pipelines.run(
            mix, **{"recipe": self.recipe, "out": self.out, "workers": 1} | options
        )

    def plan(self, mix="main", **options):
        return pipelines.plan(mix, recipe=self.recipe, out=self.out, **options)

    def findings(self, mix="main"):
        return json.loads((self.out / mix / "findings.json").read_text())

    def files(self, mix="main"):
        return files_of(self.out / mix)

    def documents(self, mix="main"):
        return documents_of(self.out / mix)


def files_of(folder):
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def streams_of(folder):
    """Each source's tokens, joined across rows. Checks that each row starts on the last target."""
    feed, rows = Feed(folder), {}
    for batch in feed:
        for source, row in zip(batch.sources, batch.tokens, strict=True):
            own = rows.setdefault(feed.sources[source], [row[:1]])
            assert row[0] == own[-1][-1]
            own.append(row[1:])
    return {source: np.concatenate(own) for source, own in rows.items()}


def decode(folder, stream):
    """The whole documents in a stream. What follows the last end marker is left out."""
    eos = Feed(folder).eos
    encoder = open_json(folder / "tokenizer.json", eos, None)
    pieces = np.split(stream, np.flatnonzero(stream == eos) + 1)[:-1]
    return [encoder.decode(piece[:-1]) for piece in pieces]


def documents_of(folder):
    return {source: decode(folder, stream) for source, stream in streams_of(folder).items()}

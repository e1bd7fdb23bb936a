"""A datatrove pipeline: read Parquet, filter by 13-grams, and encode with tokenizers 0.23.

Usage: datatrove_run.py index INDEX_FOLDER EVALS.json
       datatrove_run.py run INDEX_FOLDER CORPUS_FOLDER TOKENIZER WORKERS   Writes to out/.
"""

import json
import os
import sys
from pathlib import Path

os.environ["TOKENIZERS_PARALLELISM"] = "false"

import numpy as np
from datatrove.data import Document
from datatrove.executor.local import LocalPipelineExecutor
from datatrove.pipeline.decont import NGramsDecontConfig, NGramsDecontFilter
from datatrove.pipeline.readers import ParquetReader
from datatrove.pipeline.tokens import DocumentTokenizer
from datatrove.utils.text import ngrams, simplify_text


def write_index(step, strings, path):
    """As NGramsDecontIndexer does, which can only take its items through lighteval."""
    hashes = set()
    for string in strings:
        words = step.tokenizer.word_tokenize(simplify_text(string, step.config.norm_config))
        hashes.update(map(step.hash_func, map(" ".join, ngrams(words, step.config.n_grams))))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(np.array(list(hashes), step.config.hash_config.np_descr).tobytes())


def new_filter(index):
    return NGramsDecontFilter(index, NGramsDecontConfig(n_grams=13))


def index(folder, evals):
    step, strings = new_filter(folder), json.loads(Path(evals).read_text())
    if not (path := Path(folder, "evals.index.hashes")).exists():
        write_index(step, strings, path)
    if step.filter(Document(max(strings, key=len), "leak")) is True:
        raise SystemExit("The filter kept an eval item, so its time would mean nothing.")


def run(folder, corpus, tokenizer, workers):
    steps = [
        ParquetReader(corpus, glob_pattern="*.parquet"),
        new_filter(folder),
        DocumentTokenizer("out/tokens", tokenizer, eos_token="<|endoftext|>"),
    ]
    LocalPipelineExecutor(steps, tasks=int(workers), logging_dir="out/logs").run()


if __name__ == "__main__":
    {"index": index, "run": run}[sys.argv[1]](*sys.argv[2:])

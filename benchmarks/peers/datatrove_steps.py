"""datatrove's own n-gram filter and tokenizer on one core, with tokenizers 0.23.

Usage: datatrove_steps.py EVALS.json TEXTS.json TOKENIZER INDEX_FOLDER
Prints the seconds of each step. Building and loading the index, and start-up, are not counted.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

os.environ["TOKENIZERS_PARALLELISM"] = "false"

import numpy as np
from datatrove.data import Document
from datatrove.pipeline.decont import NGramsDecontConfig, NGramsDecontFilter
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


def main(evals, texts, tokenizer, index):
    strings = json.loads(evals.read_text())
    step = NGramsDecontFilter(str(index), NGramsDecontConfig(n_grams=13))
    if not (path := index / "evals.index.hashes").exists():
        write_index(step, strings, path)
    if step.filter(Document(max(strings, key=len), "leak")) is True:
        raise SystemExit("The filter kept an eval item, so its time would mean nothing.")
    documents = [Document(text, str(n)) for n, text in enumerate(json.loads(texts.read_text()))]
    start = time.perf_counter()
    list(step.run(documents))
    seconds = {"filter": time.perf_counter() - start}
    with tempfile.TemporaryDirectory() as folder:
        writer = DocumentTokenizer(folder, str(tokenizer), eos_token="<|endoftext|>")
        writer.tokenizer.encode("Loaded before the clock starts.")
        start = time.perf_counter()
        writer.run(documents)
        seconds["tokenizer"] = time.perf_counter() - start
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

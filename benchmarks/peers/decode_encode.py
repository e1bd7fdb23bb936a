"""The least that any tool must do: decode the Parquet and encode it with tokenizers 1.0.

Usage: decode_encode.py TOKENIZER PROCESSES FILE...   Prints the number of tokens; writes nothing.
"""

import multiprocessing
import os
import sys

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import pyarrow.parquet as pq
import tokenizers


def encode(job):
    path, group = job
    texts = pq.ParquetFile(path).read_row_group(group, use_threads=False)["text"].to_pylist()
    batch = tokenizer.encode_batch(texts, add_special_tokens=False)
    return len(np.concatenate([np.from_dlpack(each.ids_dlpack) for each in batch])) + len(texts)


if __name__ == "__main__":
    tokenizers.set_max_threads(1)
    tokenizer = tokenizers.Tokenizer.from_file(sys.argv[1]).compile()
    jobs = [(f, n) for f in sys.argv[3:] for n in range(pq.read_metadata(f).num_row_groups)]
    with multiprocessing.get_context("fork").Pool(int(sys.argv[2])) as pool:
        print(sum(pool.imap_unordered(encode, jobs)))

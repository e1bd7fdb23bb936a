"""transformers' `apply_chat_template` with masks, on Parquet files. Prints the tokens that it made.

It only renders and encodes: nothing is scanned, shuffled, packed or written.

Usage: chat_template.py TOKENIZER_FOLDER PROCESSES FILE...
"""

import sys
from multiprocessing import get_context

import pyarrow.parquet as pq
from transformers import PreTrainedTokenizerFast

tokenizer = PreTrainedTokenizerFast.from_pretrained(sys.argv[1])


def count_tokens(file: str) -> int:
    count = 0
    for batch in pq.ParquetFile(file).iter_batches(1000):
        encoded = tokenizer.apply_chat_template(
            batch["messages"].to_pylist(), return_dict=True, return_assistant_tokens_mask=True
        )
        count += sum(map(len, encoded["assistant_masks"]))
    return count


with get_context("fork").Pool(int(sys.argv[2])) as pool:
    print(sum(pool.map(count_tokens, sys.argv[3:], chunksize=1)))

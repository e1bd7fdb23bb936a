"""tokenizers' `BpeTrainer` with GPT-2's split. Prints the seconds that it took, and the merges.

Usage: train_bpe.py SAMPLE.jsonl VOCAB_SIZE
"""

import json
import sys
import time
from pathlib import Path

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

texts = [json.loads(line)["text"] for line in Path(sys.argv[1]).read_bytes().splitlines()]
tokenizer = Tokenizer(models.BPE())
tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
trainer = trainers.BpeTrainer(
    vocab_size=int(sys.argv[2]),
    special_tokens=["<|endoftext|>"],
    initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    show_progress=False,
)
start = time.perf_counter()
tokenizer.train_from_iterator(texts, trainer)
print(json.dumps([time.perf_counter() - start, json.loads(tokenizer.to_str())["model"]["merges"]]))

"""Train a byte-level BPE: count a sample's words, learn merges, and spell out a tokenizer.json."""

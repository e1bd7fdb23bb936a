"""`sources.toml`: its keys, its checks, and the chain of mixes that it describes."""

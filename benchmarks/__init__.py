"""Benchmarks of cleanmix beside its peers. Run them with `python -m benchmarks --help`."""

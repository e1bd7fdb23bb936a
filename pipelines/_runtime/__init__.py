"""What all the rest runs on: the cache, keys, locks, workers, progress and users' code."""

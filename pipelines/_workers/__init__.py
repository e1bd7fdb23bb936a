"""Run tasks in parallel on datatrove's executors: on this machine, or on Slurm."""

"""Run Ai2's decon on one thread. It prints its own times and counts.

Run it with `python -P`, or this file would hide the package. FOLDER holds `texts/` and `evals/`.
"""

import sys

import decon

places = (f"{sys.argv[1]}/{name}" for name in ("texts", "evals", "report"))
decon.detect(decon.Config(*places, worker_threads=1))

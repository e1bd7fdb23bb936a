"""Print the seconds that TRL takes to pack documents: trl_pack.py FILE.parquet WIDTH

The file has a column `input_ids`, which is in memory before the clock starts. `bfd_split` is its
best fit that loses no text, within batches of 1,000 documents.
"""

import sys
import time

import pyarrow.parquet as pq
from datasets import Dataset, disable_progress_bars
from trl import pack_dataset

if __name__ == "__main__":
    disable_progress_bars()
    documents, width = Dataset(pq.read_table(sys.argv[1])), int(sys.argv[2])
    pack_dataset(documents.select(range(1000)), width, "bfd_split")
    start = time.perf_counter()
    pack_dataset(documents, width, "bfd_split")
    print(time.perf_counter() - start)

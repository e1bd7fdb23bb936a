"""From streams to findings: the counts, hits and duplicates that reports are made of."""

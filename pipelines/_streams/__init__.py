"""From tables to streams: the order of units, windows, and what becomes of each document."""

"""The index and the scan. Hashes find candidates, and exact word ids confirm each one.

`forms` lists the spellings of each item, and `bank` turns those into word ids. `grams` and `short`
each look for one kind of rule, with tables from their `_build` modules. `index` runs them over
batches of documents.
"""

"""The index and the scan. Hashes propose; only word ids, which are exact, confirm.

`bank` turns items into ids. `grams` and `short` each look for one kind of rule, with tables from
their `_build` modules. `index` runs them over batches of documents.
"""

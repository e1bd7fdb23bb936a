"""The index and the scan. Hashes find candidates, and exact word ids confirm each one.

`forms` lists the spellings of each item, and `bank` turns those into word ids. `grams`, `short` and
`altered` each look for one kind of rule. `index` runs them over batches of documents.
"""

"""From streams to a mix's folder. `chain` has the whole flow, which runs in this order:

demand, epochs                      what each mix takes of each stream
past/                               what frozen steps have served of it
build, writing                      the shards
trace, validation, details, ...     the files beside them
folder, earlier                     the swap into place, which keeps the build that was there

Before that, `freshness` and `frozen` say which mixes to build, and `sizing/` how large they may be.
`rows` finds each source's rows in a finished chain, and `rescan/` judges their documents again.
"""

"""From findings to a report. Stores nothing, and imports nothing here so that `text` stays cheap.

`findings` are opened as `hits`, counted by `figures` into the `schema`, worded by `sections`, put
in order by `outline`, and rendered by `terminal`, `markdown` and `page`. `bundle` makes the files.
"""

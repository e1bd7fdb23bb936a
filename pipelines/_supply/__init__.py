"""From pinned files to units, and from units to cached hits and tokens, read to budget."""

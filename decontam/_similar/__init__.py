"""The `similar` audit rule: passages that an embedding model finds close to an item."""

"""From documents to cached columns. `stage.py` has the protocols that all of these follow."""

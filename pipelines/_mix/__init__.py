"""From cached tokens to a mix folder: streams, shuffled windows, shards, and their staging."""

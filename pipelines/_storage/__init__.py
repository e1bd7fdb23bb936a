"""Where bytes are: listings, local files, the Hub, and uploads."""

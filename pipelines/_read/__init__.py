"""From a file of any known format to documents and eval items."""

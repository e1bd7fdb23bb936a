"""From a recipe's names to exact files: the lock, listings, downloads and uploads."""

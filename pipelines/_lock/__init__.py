"""From a recipe's branches and splits to commits and globs, kept in `sources.lock`."""

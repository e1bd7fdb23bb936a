"""From bytes to documents: a source's units in their seeded order, and eval items."""

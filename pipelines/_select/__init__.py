"""From columns to kept documents: fates, validation, and reading in waves up to a need."""

"""A finished build: finding it, the texts behind it, and reading it back."""

"""Small runs that differ only in their shares, and what their results suggest."""

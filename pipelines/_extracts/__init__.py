"""Text taken out of the sources: a sample, a preview, and clean copies of files."""

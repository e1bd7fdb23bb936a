"""A reader for each file format, behind one protocol."""

"""From findings to report files. Imports nothing, so that `text` stays cheap to import."""

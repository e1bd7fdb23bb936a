"""The sizes past which a file is refused, so that no input can take memory without bound."""

MAX_DOCUMENT_BYTES = 64 << 20
# One stored row with all its fields. JSON's \u escapes can triple a document.
MAX_ROW_BYTES = 256 << 20
# What one block may decode or render to. Only repeated values can come near it.
MAX_BLOCK_BYTES = 512 << 20
# An eval set is held in memory whole.
MAX_EVAL_BYTES = 256 << 20
MAX_EVAL_ITEMS = 2_000_000


def mib(size: int) -> str:
    return f"{size / (1 << 20):,.0f} MiB"

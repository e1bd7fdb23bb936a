"""The sizes past which an index or a scan is refused, so that memory has a bound."""

from decontam._errors import DecontamError

MAX_DOCUMENT_BYTES = 256 << 20
MAX_ITEM_BYTES = 256 << 20
MAX_ITEM_WORDS = 40_000_000
MAX_HITS = 10_000_000


def check_index_size(size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise DecontamError(
            f"The eval sets need {size:,} {unit} in the index, and the limit is {limit:,}. "
            "Leave long passages out of the items, or scan for fewer eval sets at a time."
        )


def check_hit_count(count: int) -> None:
    if count > MAX_HITS:
        raise DecontamError(
            f"One call of the scan found more than {MAX_HITS:,} hits, which is the limit. Many "
            "items probably share a phrase, such as an instruction, with many documents. Leave it "
            "out of the items, raise N, or scan fewer documents in one call."
        )

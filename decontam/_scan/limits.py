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


class TooManyHitsError(DecontamError):
    """The scan gave up. `document` is one of those with the most hits."""

    def __init__(self, document: int) -> None:
        super().__init__(document)
        self.document = document

"""All that differs between the numbers that a lock can name.

A change to the shard bytes or the hits of an unchanged recipe takes a new number, and the old ones
keep working. The code asks for a trait of this record, and never for the number.
"""

from dataclasses import dataclass

MOVE = "datatrove lock --update algorithm"


@dataclass(frozen=True)
class Algorithm:
    number: int  # `decontam.Index` takes it too, as that package knows no recipe
    fair_stream: bool  # every stretch of a source's stream is a sample of the whole source
    stable_validation: bool  # chosen by text, not by tokens, and no part of the build id
    mends_reading: bool  # if not, a file that is misread gives what it gave, with a warning


ALGORITHMS = {
    1: Algorithm(1, fair_stream=False, stable_validation=False, mends_reading=False),
    2: Algorithm(2, fair_stream=True, stable_validation=True, mends_reading=True),
}
NEWEST = max(ALGORITHMS)

"""The scan's kernels, so that they can be compiled before any worker needs them."""

from decontam._scan import altered, grams, lookup, result, short, vocabulary, whole, windows
from decontam._words import fold, hashes, markup, split, utf8
from decontam._words.native import compile_ahead

# The slowest to compile come first, so that processes that share the list end together. Those of
# one group have much code in common.
KERNELS: tuple[tuple[object, ...], ...] = (
    (fold._fold, fold._locate),
    (grams._match,),
    (short._match, altered._match, windows._link, whole._find, vocabulary._number),
    (windows._look_up, lookup._sift, hashes._each_run_hash, hashes._run_hashes),
    (markup._find,),
    (hashes._hash_words, hashes._classify),
    (result._read_runs,),
    (split._find_ends,),
    (utf8.first_bad_byte, utf8.count_points),
)


def compile_kernels(groups: slice = slice(None)) -> None:
    """Fill Numba's cache, so that workers that start later only load from it."""
    for group in KERNELS[groups]:
        for each in group:
            compile_ahead(each)

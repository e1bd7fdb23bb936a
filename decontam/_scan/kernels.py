"""The scan's kernels, so that they can be compiled before any worker needs them."""

from decontam._scan import altered, bank, grams, lookup, result, short, whole, windows
from decontam._words import fold, markup, numbers, split, utf8
from decontam._words.native import compile_ahead

# The slowest to compile come first, so that processes that share the list end together. Those of
# one group have much code in common.
KERNELS: tuple[tuple[object, ...], ...] = (
    (fold._fold, fold._locate),
    (grams._match,),
    (short._match,),
    (altered._match, whole._find),
    (lookup._look_up, lookup._sift, windows._find_starts, short._keep_cues),
    (markup._find,),
    (bank._number, result._read_runs),
    (split._find_ends, split._sum_hashes, split._classify, split._run_hashes),
    (numbers._skip_numbers, utf8.first_bad_byte),
)


def compile_kernels(groups: slice = slice(None)) -> None:
    """Fill Numba's cache, so that workers that start later only load from it."""
    for group in KERNELS[groups]:
        for each in group:
            compile_ahead(each)

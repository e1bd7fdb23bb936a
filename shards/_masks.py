"""What is stored beside the tokens of a mix that has a packed source: two bits for each token.

The first says that the token is trained on, and the second that a document or the padding starts
there. Padding is the last segment of a row, if nothing in that segment is trained on.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shards._rows import follows_end, row_width

Masks = NDArray[np.uint8]  # [..., planes, a byte for each eight tokens]
MASK_DTYPE = np.dtype("u1")


def masks_shape(seq_len: int) -> tuple[int, int]:
    """Of one row's."""
    return 2, -(-row_width(seq_len) // 8)


def pack_masks(*planes: NDArray[np.bool_]) -> Masks:
    return np.stack([np.packbits(each, axis=-1, bitorder="little") for each in planes], axis=-2)


def unpack_masks(masks: Masks, width: int) -> list[NDArray[np.bool_]]:
    """Each plane, for `width` tokens along the last axis."""
    planes = np.moveaxis(masks, -2, 0)
    return [np.unpackbits(each, -1, width, "little").view(np.bool_) for each in planes]


def joined_masks(tokens: NDArray[Any], eos: int, bos: int | None) -> Masks:
    """For rows of a joined source, in which all but the first token are targets."""
    trained, starts = np.ones(tokens.shape, np.bool_), np.ones(tokens.shape, np.bool_)
    trained[..., 0] = False
    starts[..., 1:] = follows_end(tokens, eos, bos)
    return pack_masks(trained, starts)

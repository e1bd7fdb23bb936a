"""`packed` has manifest format 2: masks, and a trace of packed rows. Never regenerate it.

Its conversations and texts are model-written.
"""

from pathlib import Path

import pipelines
from shards import Feed

FOLDER = Path(__file__).parent / "packed" / "tune"


def test_a_stored_mix_with_masks_opens_verifies_and_traces():
    feed = Feed(FOLDER)
    assert [batch.loss_mask.sum(axis=1).tolist() for batch in feed] == [
        [7, 4, 40, 40, 40],
        [3, 3, 40, 19, 39],
    ]
    assert feed.batch(1).cu_seqlens[-6:].tolist() == [120, 139, 141, 160, 181, 200]
    assert feed.validation()["chat"].loss_mask.sum() == 4
    assert pipelines.verify(FOLDER, skip="overlap", workers=1).ok
    (cut,) = pipelines.inspect(FOLDER, step=0, rows=[0]).rows[0].documents
    assert (cut.row, cut.cut, cut.trained[0].text) == (1, 33, "a wren<|im_end|>")

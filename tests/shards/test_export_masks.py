import json

import numpy as np
import pyarrow.parquet as pq
import pytest

import pipelines
from shards import Feed, ShardError
from support.chats import conversations, with_chats
from support.needs import needs
from support.projects import Project, texts


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """A mix without masks, and after it one with conversations beside joined text."""
    project = Project(tmp_path_factory.mktemp("project"))
    with_chats(project, conversations(80), "gemma", validation_documents=6)
    project.source("web", texts("web", 600), validation_documents=30)
    project.mix("base", 2, {"web": 1})
    project.mix("main", 3, {"chat": 1, "web": 1}, after="base")
    project.run()
    return project.out


def test_parquet_holds_the_feeds_rows_labels_and_documents(out, tmp_path):
    pipelines.export("main", format="parquet", to=tmp_path, out=out)
    feed = Feed(out / "main")
    for name, batches in {"train-*": feed, "validation.*": feed.validation().values()}.items():
        rows, batches = pq.read_table(sorted(tmp_path.glob(name))).to_pydict(), list(batches)
        assert rows["input_ids"] == [row for each in batches for row in each.tokens.tolist()]
        assert rows["labels"] == [[-100, *row] for each in batches for row in each.targets.tolist()]
        positions = [[n for size in own for n in range(size)] for own in rows["seq_lengths"]]
        assert np.array(positions)[:, :-1].tolist() == [
            row for each in batches for row in each.position_ids.tolist()
        ]
        assert np.array_equal(rows["attention_mask"], np.ones((len(positions), 256)))
    configs = (
        folder / "tokenizer_config.json" for folder in (tmp_path / "tokenizer", out / "main")
    )
    exported, own = (json.loads(path.read_text()) for path in configs)
    assert exported == own
    assert "<turn>model" in own["chat_template"]


def test_olmo_gets_a_mask_for_each_file_of_tokens(out, tmp_path):
    done = pipelines.export("main", format="olmo", to=tmp_path, out=out, world_size=2)
    assert f"    label_mask_paths=['{tmp_path}/mask-*.npy']," in done.datasets[0].settings

    def read(pattern, dtype):
        return np.concatenate([np.fromfile(e, dtype) for e in sorted(tmp_path.glob(pattern))])

    tokens, masks = (read(*e).reshape(5, 4, 255) for e in [("part-*", "<u2"), ("mask-*", bool)])
    for step, rank in np.ndindex(5, 2):
        batch = Feed(out / "main").batch(step, rank, 2)
        assert np.array_equal(tokens[step, rank::2], batch.inputs)
        assert np.array_equal(masks[step, rank::2, 1:], batch.loss_mask[:, :-1])
    held_out = read("validation/mask.npy", bool)
    assert len(held_out) == len(read("validation/validation.npy", "<u2"))
    assert 0 < held_out.mean() < 1


@pytest.mark.parametrize("name", ["nanotron", "megatron", "llmc", "nanogpt"])
def test_a_format_that_holds_no_masks_refuses_a_mix_that_has_them(out, tmp_path, name):
    with pytest.raises(ShardError, match=r"'main' has packed rows.*--format parquet"):
        pipelines.export("main", format=name, to=tmp_path / "new", out=out)
    assert not (tmp_path / "new").exists()


@pytest.mark.slow
def test_the_pytorch_loader_serves_the_masks(out):
    needs(module="torch")
    from shards.torch import FeedLoader

    for item, batch in zip(FeedLoader(Feed(out / "main")), Feed(out / "main"), strict=True):
        assert np.array_equal(item["loss_mask"], batch.loss_mask)
        assert np.array_equal(item["loss_mask"], item["targets"] != -100)
    assert not item["loss_mask"].all()

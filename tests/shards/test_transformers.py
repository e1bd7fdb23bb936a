"""transformers needs the older tokenizers, so `.ci/run` runs this file apart."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from shards import Feed, ShardError
from support.mixes import make_chain, make_mix, stream
from support.needs import needs
from support.projects import Project, texts

pytestmark = pytest.mark.slow

RANK = """
import json, sys
from datetime import timedelta
import torch
from torch import distributed
from shards import Feed
from support.trainer import train

folder, run, rank = sys.argv[1:]
distributed.init_process_group(
    "gloo", f"file://{run}.store", timedelta(seconds=120), world_size=2, rank=int(rank)
)
shape = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
shape |= {"do_eval": True, "per_device_eval_batch_size": 3}
first = train(Feed(folder), run, stop_at=7, **shape)[1]
distributed.barrier()
trainer, second = train(Feed(folder), run, resume=True, dataloader_num_workers=2, **shape)
# There are fewer rows than the two batches need, so some are repeated.
rows = Feed(folder).validation()["a"]
logits = trainer.model.forward(torch.from_numpy(rows.inputs)).logits.transpose(1, 2)
loss = torch.nn.functional.cross_entropy(logits, torch.from_numpy(rows.targets)).item()
assert len(rows.tokens) % 3 and abs(trainer.evaluate()["eval_a_loss"] - loss) < 1e-4
with open(f"{run}.{rank}.json", "w") as file:
    json.dump([first, second], file)
distributed.destroy_process_group()
"""


@pytest.fixture(scope="module", autouse=True)
def transformers():
    needs(module="transformers")
    needs(module="accelerate")


@pytest.fixture(scope="module")
def decay(tmp_path_factory):
    return make_chain(tmp_path_factory.mktemp("out"), validation={"a": stream("a", 40)})


@pytest.fixture
def train():
    from support.trainer import train

    return train


def micro_batches(feed, steps, rank=0, world_size=1, parts=2):
    batches = (feed.batch(step, rank, world_size).tokens for step in steps)
    return [part.tolist() for tokens in batches for part in np.split(tokens, parts)]


def test_two_processes_see_the_feeds_rows_in_step_order_across_a_resume(decay, tmp_path):
    command = [sys.executable, "-c", RANK, decay, tmp_path / "run"]
    shared = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
        "MASTER_ADDR": "127.0.0.1",
        "PYTHONPATH": os.pathsep.join(sys.path),
        "OMP_NUM_THREADS": "1",
        "WORLD_SIZE": "2",
        "LOCAL_WORLD_SIZE": "2",
    }
    ranks = [
        subprocess.Popen([*command, n], env=shared | {"RANK": n, "LOCAL_RANK": n}) for n in "01"
    ]
    try:
        assert [each.wait(timeout=300) for each in ranks] == [0, 0]
    finally:
        for each in ranks:
            each.kill()
    for rank in range(2):
        first, second = json.loads((tmp_path / f"run.{rank}.json").read_text())
        assert first == micro_batches(Feed(decay), range(7), rank, 2)
        assert second == micro_batches(Feed(decay), range(7, 15), rank, 2)


def test_the_loss_is_the_mean_over_every_target_of_the_step(decay, tmp_path, train):
    import torch

    trainer, _ = train(Feed(decay), tmp_path, max_steps=1, learning_rate=0.0, logging_steps=1)
    batch = Feed(decay).batch(0)
    logits = trainer.model.forward(torch.from_numpy(batch.inputs)).logits.flatten(0, 1)
    loss = torch.nn.functional.cross_entropy(logits, torch.from_numpy(batch.targets).flatten())
    assert trainer.state.log_history[0]["loss"] == pytest.approx(loss.item(), abs=1e-5)


def test_a_stable_checkpoint_goes_on_into_longer_rows_past_a_skipped_step(tmp_path, train):
    stable = make_mix(tmp_path / "stable", {"a": 1, "b": 1}, 3)
    long = make_mix(tmp_path / "long", {"a": 1}, 3, after=stable, rows=4, seq_len=32)
    seen = train(Feed(stable, skip=[1]), tmp_path / "run")[1]
    seen += train(Feed(long, skip=[1, 4]), tmp_path / "run", resume=True)[1]
    assert seen == micro_batches(Feed(long), [0, 2, 3, 5])


def test_a_run_starts_at_the_feeds_step_and_evaluates_each_source(decay, tmp_path, train):
    feed = Feed(decay)
    feed.step = 13
    trainer, seen = train(feed, tmp_path, eval_strategy="epoch", options={"positions": True})
    assert seen == micro_batches(feed, [13, 14])
    assert sum("eval_a_loss" in each for each in trainer.state.log_history) == 1
    positions = next(iter(trainer.get_train_dataloader()))["position_ids"]
    assert np.array_equal(positions, feed.batch(13, 0, 2).position_ids)


@pytest.mark.parametrize("attention", ["sdpa", "on_cpu"])
def test_with_positions_each_document_has_the_loss_that_it_has_alone(
    tmp_path, train, monkeypatch, attention
):
    """`on_cpu` is transformers' own flash attention, with stand-ins for its two GPU kernels."""
    import torch
    from torch.nn.functional import cross_entropy, scaled_dot_product_attention
    from transformers import AttentionInterface, modeling_flash_attention_utils
    from transformers.integrations.flash_attention import flash_attention_forward

    def whole(*qkv):
        heads_first = (each.transpose(-2, -3) for each in qkv)
        return scaled_dot_product_attention(*heads_first, is_causal=True).transpose(-2, -3)

    def varlen(*qkv, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k):
        lengths = cu_seqlens_q.diff().tolist()
        assert cu_seqlens_q.dtype == torch.int32 and torch.equal(cu_seqlens_q, cu_seqlens_k)
        assert max_seqlen_q == max_seqlen_k == max(lengths)
        return torch.cat([*map(whole, *(each.split(lengths) for each in qkv))])

    def keywords(**given):
        return {name: value for name, value in given.items() if name.startswith("max_seqlen")}

    kernels = (whole, varlen, None, None, None), (keywords, None)
    monkeypatch.setattr(
        modeling_flash_attention_utils, "lazy_import_flash_attention", lambda _: kernels
    )
    AttentionInterface.register("on_cpu", flash_attention_forward)
    project = Project(tmp_path)
    project.source("web", texts("web", 60, words=(1, 3)), validation_documents=9)
    project.mix("main", 1, {"web": 1})
    project.run()
    feed = Feed(project.out / "main")
    settings = {"learning_rate": 0.0, "logging_steps": 1, "eval_strategy": "epoch"}
    trainer, _ = train(
        feed, tmp_path / "run", attention=attention, options={"positions": True}, **settings
    )

    def losses(batch):
        documents = torch.from_numpy(batch.inputs).flatten().split([*np.diff(batch.cu_seqlens)])
        assert len(documents) > len(batch.inputs) > 1
        logits = torch.cat([trainer.model.forward(each[None]).logits[0] for each in documents])
        targets = torch.from_numpy(batch.targets)
        return cross_entropy(logits, targets.flatten(), reduction="none").view_as(targets)

    trained, evaluated, *_ = trainer.state.log_history
    assert trained["loss"] == pytest.approx(losses(feed.batch(0)).mean().item(), abs=1e-4)
    held_out = losses(feed.validation()["web"]).mean().item()
    assert evaluated["eval_web_loss"] == pytest.approx(held_out, abs=1e-4)


def test_a_checkpoint_is_refused_by_a_feed_that_would_go_on_elsewhere(decay, tmp_path, train):
    run = tmp_path / "run"
    train(Feed(decay, skip=[0]), run, stop_at=2)
    with pytest.raises(ShardError, match="reached step 3 of the feed in 2 updates"):
        train(Feed(decay), run, resume=True)
    with pytest.raises(ShardError, match="from build decay-1"):
        train(Feed(make_mix(tmp_path / "other", {"a": 1}, 5)), run, resume=True)
    state = run / "checkpoint-2/trainer_state.json"
    state.write_text(state.read_text().replace('"Feed"', '"Other"'))
    with pytest.raises(ShardError, match="not saved by FeedTrainer"):
        train(Feed(decay, skip=[0]), run, resume=True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"per_device_train_batch_size": 8}, "is 8 x 2 x 1. Make their product 8"),
        ({"max_steps": 16}, "has 15 steps to serve"),
        ({"num_train_epochs": 2}, "read once"),
        ({"ignore_data_skip": True}, "start the feed again"),
        ({"options": {"train_dataset": [{}]}}, "Leave out train_dataset"),
        ({"options": {"data_collator": list}}, "Leave out data_collator"),
    ],
)
def test_settings_that_would_change_the_batches_are_refused(
    decay, tmp_path, train, settings, message
):
    with pytest.raises(ShardError, match=message):
        train(Feed(decay), tmp_path, **settings)


def test_a_later_mix_that_does_not_split_is_refused_before_the_first_step(tmp_path, train):
    stable = make_mix(tmp_path / "stable", {"a": 1}, 3)
    odd = make_mix(tmp_path / "odd", {"a": 1}, 3, after=stable, rows=3)
    with pytest.raises(ShardError, match="3 rows of 'odd' do not split into 2"):
        train(Feed(odd), tmp_path / "run")


def test_auto_tokenizer_loads_a_mix_with_its_markers(tmp_path):
    from transformers import AutoTokenizer

    project = Project(tmp_path)
    project.source("web", texts("web", 50), validation_documents=2)
    project.mix("main", 1, {"web": 1})
    project.run()
    feed, tokenizer = (
        Feed(project.out / "main"),
        AutoTokenizer.from_pretrained(project.out / "main"),
    )
    assert (tokenizer.eos_token_id, tokenizer.bos_token_id) == (feed.eos, None)
    assert len(tokenizer) == feed.vocab_size
    for document in feed.validation_documents()["web"]:
        text = tokenizer.decode(document, skip_special_tokens=True)
        assert text in texts("web", 50)
        assert [*tokenizer.encode(text), feed.eos] == document.tolist()


def test_a_sweeps_run_gets_its_validation_losses_once_it_is_finished(tmp_path, train):
    import torch

    from pipelines._sweeps.results import read_sweep

    project = Project(tmp_path)
    for name in ("web", "books"):
        project.source(name, texts(name, 200), validation_documents=7)
    project.mix("main", 20, {"web": 1, "books": 1})
    project.tables["sweeps"] = {"search": {"like": "main", "runs": 1, "steps": 3}}
    project.run("search")
    feed = Feed(project.out / "search/run-00")
    train(feed, tmp_path / "run", stop_at=2)
    assert read_sweep(project.out / "search").runs[0].results == {}
    model, expected = train(feed, tmp_path / "run", resume=True)[0].model, {}
    for source, batch in feed.validation().items():
        logits = model(torch.from_numpy(batch.inputs)).logits.transpose(1, 2)
        loss = torch.nn.functional.cross_entropy(logits, torch.from_numpy(batch.targets))
        expected[source] = loss.item()
    assert read_sweep(project.out / "search").runs[0].results == pytest.approx(expected, rel=1e-5)

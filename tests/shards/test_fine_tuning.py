"""Conversations against transformers and TRL themselves. `.ci/run` runs this file apart."""

import json
from functools import partial

import numpy as np
import pytest

import pipelines
from shards import Feed
from support.chats import SPECIAL, TEMPLATES, conversations, unmarked, with_chats
from support.needs import needs
from support.packing import rows_of, segments_of
from support.projects import Project, texts

pytestmark = pytest.mark.slow

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
OFF = {"use_cpu": True, "report_to": "none", "disable_tqdm": True, "save_strategy": "no"}


@pytest.fixture(autouse=True)
def transformers(monkeypatch):
    needs(module="transformers")
    # TRL reports its use to the Hub unless this is set.
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    import transformers

    return transformers


def sentencepiece(folder, legacy):
    """As Llama 2's and Gemma's: spaces become a sign, and rare characters fall back to bytes."""
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE(byte_fallback=True))
    if legacy:
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(steps)
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    every_byte = [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = trainers.BpeTrainer(vocab_size=330, special_tokens=every_byte, show_progress=False)
    tokenizer.train_from_iterator(["assistant\n\nriver user\n stone model\n!\n  7"], trainer)
    tables = json.loads(tokenizer.to_str()) | {"added_tokens": []}
    tokenizer = Tokenizer.from_str(json.dumps(tables))
    tokenizer.add_special_tokens(["<|endoftext|>", *SPECIAL])
    tokenizer.save(str(folder / "tokenizer.json"))


def served(project):
    project.tables["batch"]["seq_len"] = 1023
    project.run()
    rows = rows_of(project.out / "main", "chat")
    return {(tuple(ids), tuple(trained)) for row in rows for ids, trained in row}


def expected(tokenizer, chats, **options):
    own = tokenizer.apply_chat_template(chats, return_assistant_tokens_mask=True, **options)
    pairs = zip(own["input_ids"], own["assistant_masks"], strict=True)
    return {(tuple(ids), tuple(map(bool, mask))) for ids, mask in pairs}


@pytest.mark.parametrize("kind", ["byte-level", "metaspace", "prepend"])
@pytest.mark.parametrize("style", TEMPLATES)
def test_ids_and_masks_are_those_of_transformers(transformers, tmp_path, style, kind):
    chats, project = conversations(100, seed=style + kind), Project(tmp_path)
    chats.append([turn for chat in chats[:12] for turn in chat if turn["role"] != "system"][:16])
    for template in (unmarked(TEMPLATES[style]), TEMPLATES[style]):
        with_chats(project, chats, template, steps=10)
        if kind != "byte-level":
            sentencepiece(tmp_path, legacy=kind == "prepend")
            project.tables["tokenizer"]["lossy"] = True  # it has no decoder
        found = served(project)
        tokenizer = transformers.AutoTokenizer.from_pretrained(project.out / "main")
        assert found == expected(tokenizer, chats, chat_template=TEMPLATES[style])
    assert found == expected(tokenizer, chats)


@pytest.mark.network
def test_smollm2_gets_the_ids_of_its_own_template(transformers, tmp_path):
    chats = conversations(300)
    project = with_chats(Project(tmp_path), chats, steps=10)
    project.tables["tokenizer"] = {"repo": SMOLLM2, "eos": "<|im_end|>"}
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(SMOLLM2)
    found, turn = served(project), "{{'<|im_start|>' + message['role'] + '\n' + message['content']"
    assert {ids for ids, _ in found} == set(
        map(tuple, tokenizer.apply_chat_template(chats)["input_ids"])
    )
    marked = tokenizer.chat_template.replace(
        turn + " + '<|im_end|>' + '\n'}}",
        "{{'<|im_start|>' + message.role + '\n'}}{% if message.role == 'assistant' %}"
        "{% generation %}{{message.content}}<|im_end|>{% endgeneration %}"
        "{% else %}{{message.content}}<|im_end|>{% endif %}{{'\n'}}",
    )
    assert found == expected(tokenizer, chats, chat_template=marked)


def loss_one_by_one(model, rows):
    """The mean over the trained tokens, with each document in a batch of its own."""
    import torch

    total = count = 0
    for ids, trained in (each for row in rows for each in row):
        labels = torch.tensor(np.where(trained, ids, -100))[None]
        with torch.no_grad():
            total += model(input_ids=torch.tensor([ids]), labels=labels).loss.item() * sum(trained)
        count += sum(trained)
    return total / count


def first_loss(trainer):
    return trainer.state.log_history[0]["loss"]


@pytest.mark.network
def test_feedtrainer_fine_tunes_smollm2_with_the_loss_of_single_conversations(
    transformers, tmp_path
):
    from shards.transformers import FeedTrainer

    system = {"role": "system", "content": "Add."}
    asked = ([system, {"role": "user", "content": f"{n} and 1?"}] for n in range(40))
    chats = [[*own, {"role": "assistant", "content": "Ask a heron."}] for own in asked]
    project = with_chats(Project(tmp_path), chats, steps=3)
    project.tables["tokenizer"] = {"repo": SMOLLM2, "eos": "<|endoftext|>"}
    project.tables["batch"] = {"rows": 2, "seq_len": 72}
    project.run()
    feed = Feed(project.out / "main")
    rows = list(segments_of(feed.batch(0)))
    assert [len(row) for row in rows] == [2, 2]
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype="float32")
    before = loss_one_by_one(model, rows)
    shape = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 2}
    steps = {"logging_steps": 1, "optim": "sgd", "learning_rate": 0.1}
    args = transformers.TrainingArguments(str(tmp_path / "run"), **shape, **steps, **OFF)
    trainer = FeedTrainer(model, args, feed=feed)
    assert trainer.train().global_step == 3
    assert first_loss(trainer) == pytest.approx(before, rel=1e-4)
    assert loss_one_by_one(model, rows) < before - 0.5


@pytest.fixture
def model(transformers):
    transformers.set_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=2048, num_hidden_layers=1, initializer_range=0.5, **sizes
    )
    return transformers.LlamaForCausalLM(config)


@pytest.fixture
def tuning(tmp_path):
    project = with_chats(Project(tmp_path), conversations(60), "llama", validation_documents=5)
    project.source("notes", texts("notes", 200), pack=True)
    project.mix("main", 3, {"chat": 3, "notes": 1})
    project.run()
    return project


def test_without_positions_the_documents_of_a_row_see_each_other(transformers, tuning, model):
    from shards.transformers import FeedTrainer

    feed, options = Feed(tuning.out / "main"), {"logging_steps": 1, "learning_rate": 0} | OFF
    args = transformers.TrainingArguments(
        str(tuning.folder), per_device_train_batch_size=4, **options
    )
    apart, losses = loss_one_by_one(model, segments_of(feed.batch(0))), []
    for positions in (None, False):
        trainer = FeedTrainer(model, args, feed=feed, positions=positions)
        trainer.train()
        losses.append(first_loss(trainer) == pytest.approx(apart, rel=1e-5))
    assert losses == [True, False]


def test_the_validation_loss_is_the_mean_over_the_trained_tokens(transformers, tuning, model):
    from shards.transformers import FeedTrainer

    tuning.tables["sources"]["chat"]["validation_documents"] = 20
    tuning.run()
    feed = Feed(tuning.out / "main")
    rows = list(segments_of(feed.validation()["chat"]))
    for size in (1, len(rows) - 1):
        args = transformers.TrainingArguments(
            str(tuning.folder), per_device_eval_batch_size=size, do_eval=True, **OFF
        )
        found = FeedTrainer(model, args, feed=feed).evaluate()["eval_chat_loss"]
        assert found == pytest.approx(loss_one_by_one(model, rows), rel=1e-5)


def test_trl_trains_on_the_parquet_export_with_the_printed_settings(tuning, model, monkeypatch):
    needs(module="trl")
    import trl

    monkeypatch.chdir(tuning.folder)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tuning.folder / "datasets")
    own = {"bf16": False, "logging_steps": 1, "learning_rate": 0} | OFF
    monkeypatch.setattr(trl, "SFTConfig", partial(trl.SFTConfig, **own))
    [dataset] = pipelines.export("main", format="parquet", to="trl", out=tuning.out).datasets
    feed, script = Feed(tuning.out / "main"), {"model": model}
    losses = [loss_one_by_one(model, segments_of(batch)) for batch in feed]
    validation = loss_one_by_one(model, segments_of(feed.validation()["chat"]))
    exec("\n".join(dataset.settings), script)
    (trainer := script["trainer"]).train()
    logged = [each["loss"] for each in trainer.state.log_history if "loss" in each]
    assert logged == pytest.approx(losses, rel=1e-4)
    assert trainer.evaluate()["eval_loss"] == pytest.approx(validation, rel=1e-4)

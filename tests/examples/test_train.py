import math
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import pipelines
from pipelines._sweeps.results import read_sweep
from shards import Feed
from support.mixes import EOS, make_mix
from support.needs import needs
from support.projects import Project, texts

SCRIPT = Path(__file__).parents[2] / "examples" / "train.py"


@pytest.mark.slow
def test_the_loss_falls_and_a_resumed_run_equals_an_unbroken_one(tmp_path, monkeypatch, capsys):
    needs(module="torch")
    import torch

    monkeypatch.chdir(tmp_path)
    torch.set_num_threads(1)
    pipelines.init()
    pipelines.run("decay_mix", workers=1)
    script = runpy.run_path(str(SCRIPT))
    served, forward = [], script["Model"].forward

    def watched(model, batch):
        served.append(batch.tokens.tobytes())
        return forward(model, batch)

    def train(checkpoint, *stops):
        served.clear()
        for stop in stops:
            script["train"](Feed("out/decay_mix"), tmp_path / checkpoint, stop, 1)
        return re.sub("resuming.*\n", "", capsys.readouterr().out), served.copy()

    script["Model"].forward = watched
    log, batches = train("unbroken.pt", None)
    assert train("resumed.pt", 7, 100, 110, None) == (log, batches)
    steps = re.findall(r"step (\d+) \((\w+)\): loss (\S+)", log)
    assert [int(step) for step, *_ in steps] == list(range(len(Feed("out/decay_mix"))))
    assert (steps[0][1], steps[-1][1]) == ("stable_mix", "decay_mix")
    assert float(steps[-1][2]) < 0.6 * float(steps[0][2])
    validation = re.findall(r"validation loss of (\w+): (\S+)", log)
    assert [name for name, _ in validation] == ["arithmetic", "encyclopedia", "stories"] * 2
    assert float(validation[3][1]) < float(validation[0][1]) < float(steps[0][2])
    per_byte = re.findall(r"bits per byte of (\w+): (\S+)", log)
    assert [name for name, _ in per_byte] == [name for name, _ in validation]
    assert 0 < float(per_byte[3][1]) < float(per_byte[0][1]) < 8


@pytest.mark.slow
@pytest.mark.parametrize("bos", [None, 9, EOS])
def test_bits_count_each_token_of_the_text_once_and_no_marker(tmp_path, bos):
    needs(module="torch")
    text, targets = list(range(10, 50)), []
    held_out = {"a": [*([] if bos is None else [bos]), *text, EOS]}
    feed = Feed(make_mix(tmp_path / "mix", {"a": 1}, 1, bos=bos, validation=held_out))

    def three_bits_a_token(batch):
        targets.extend(batch.targets.ravel())
        return np.float64(3 * math.log(2))

    (document,) = feed.validation_documents()["a"]
    assert runpy.run_path(str(SCRIPT))["bits"](three_bits_a_token, feed, document) == pytest.approx(
        120
    )
    assert targets == text


@pytest.mark.slow
def test_each_run_of_a_sweep_gets_the_losses_that_were_printed(tmp_path, monkeypatch, capsys):
    needs(module="torch")
    project = Project(tmp_path)
    for name in ("web", "books"):
        project.source(name, texts(name, 200), validation_documents=3)
    project.mix("main", 20, {"web": 1, "books": 1})
    project.tables["sweeps"] = {"search": {"like": "main", "runs": 2, "steps": 3}}
    project.run("search")
    monkeypatch.chdir(tmp_path)
    for number in range(2):
        monkeypatch.setattr("sys.argv", ["train.py", f"out/search/run-0{number}"])
        runpy.run_path(str(SCRIPT), run_name="__main__")
        printed = re.findall(r"validation loss of (\w+): (\S+)", capsys.readouterr().out)
        results = read_sweep(project.out / "search").runs[number].results
        assert printed and [(name, f"{loss:.4f}") for name, loss in results.items()] == printed

import json
import pickle
import shlex
import shutil
import subprocess
import sys

import pytest

import pipelines
from pipelines._cli.shell import show
from pipelines._errors import CleanmixError
from pipelines._stages.tokens.encoder import open_json
from shards import Feed
from support.projects import TOKENIZER, files_of


def test_the_settings_can_be_pasted_and_what_is_lost_is_said(
    project, tmp_path, monkeypatch, capsys
):
    to = tmp_path / "it's [b]here"
    monkeypatch.setenv("COLUMNS", "40")
    show(pipelines.export("main", format="Megatron", to=to, out=project.out), as_json=False)
    printed = capsys.readouterr().out
    commands = [
        line
        for line in printed.replace("\\\n", "").splitlines()
        if line.startswith("--train-data-path")
    ]
    flags = [
        dict(zip(words[::2], words[1::2], strict=True)) for words in map(shlex.split, commands)
    ]
    paths = [each["--train-data-path"] for each in flags]
    assert paths == [str(to / "first/train"), str(to / "main/train")]
    assert all("--load" in each for each in flags)
    assert "Shares in each batch: not kept" in " ".join(printed.split())


def test_nanogpts_settings_are_printed_as_python_and_its_samples_can_be_read(
    project, tmp_path, capsys
):
    to = tmp_path / "to"
    done = pipelines.export("main", format="nanogpt", to=to, out=project.out, world_size=2)
    show(done, as_json=False)
    printed = capsys.readouterr().out
    exec(printed[printed.rindex("dataset = ") :].partition("\n\n")[0], config := {})
    assert (config["init_from"], config["gradient_accumulation_steps"]) == ("resume", 2)
    meta = pickle.loads((to / "main/meta.pkl").read_bytes())
    encoder = open_json(TOKENIZER, 0, None)
    assert encoder.decode([meta["stoi"][each] for each in "A 1\n"]) == "A 1\n"
    row = Feed(project.out / "main").batch(0).tokens[0]
    assert "".join(meta["itos"][each] for each in row.tolist()) == encoder.decode(row)


def test_a_local_tokenizer_goes_with_the_export_which_holds_no_path_to_it(project, tmp_path):
    to = tmp_path / "to"
    pipelines.export("main", format="nanotron", to=to, out=project.out)
    assert not {"|", "/"} & set((to / "000000.ds.metadata").read_text())
    assert (to / "tokenizer/tokenizer.json").read_bytes() == TOKENIZER.read_bytes()
    config = json.loads((to / "tokenizer/tokenizer_config.json").read_text())
    assert config["eos_token"] == "<|endoftext|>"


def test_an_unknown_format_lists_the_known(tmp_path):
    with pytest.raises(CleanmixError, match=r"Did you mean 'llmc'.*nanotron"):
        pipelines.export("main", format="llm.c", to=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("call", ["fsync", "rename"])
def test_the_same_export_finishes_after_a_kill(project, tmp_path, call):
    """It is killed while it writes its second file, or moves that into place."""
    options = {"format": "olmo", "to": str(tmp_path / "to"), "out": str(project.out)}
    code = (
        f"import os, pipelines; calls = [os.{call}, lambda *_: os.kill(os.getpid(), 9)]; "
        f"export = pipelines.export; os.{call} = lambda *given: calls.pop(0)(*given); "
        f"export('main', **{options!r})"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    assert files_of(tmp_path / "to")
    pipelines.export("main", **options)
    after_the_kill = files_of(tmp_path / "to")
    shutil.rmtree(tmp_path / "to")
    pipelines.export("main", **options)
    assert after_the_kill == files_of(tmp_path / "to")

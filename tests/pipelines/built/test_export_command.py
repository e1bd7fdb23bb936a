import shlex

import pytest

import pipelines
from pipelines._cli.shell import show
from pipelines._errors import CleanmixError
from support.projects import TOKENIZER


def test_the_settings_can_be_pasted_and_what_is_lost_is_said(
    project, tmp_path, monkeypatch, capsys
):
    to = tmp_path / "it's [b]here"
    monkeypatch.setenv("COLUMNS", "40")
    show(pipelines.export("main", format="Megatron", to=to, out=project.out), as_json=False)
    lines = capsys.readouterr().out.splitlines()
    paths = [shlex.split(line)[1] for line in lines if "--train-data-path" in line]
    assert paths == [str(to / "first/train"), str(to / "main/train")]
    words = " ".join(" ".join(lines).split())
    assert "Shares in each batch: not kept" in words and "--train-iters 7" in words


def test_a_local_tokenizer_goes_with_the_export(project, tmp_path):
    pipelines.export("main", format="nanotron", to=tmp_path / "to", out=project.out)
    named = (tmp_path / "to/000000.ds.metadata").read_text().partition("|")[0]
    assert named == str(tmp_path / "to/tokenizer")
    assert (tmp_path / "to/tokenizer/tokenizer.json").read_bytes() == TOKENIZER.read_bytes()


def test_an_unknown_format_lists_the_known(tmp_path):
    with pytest.raises(CleanmixError, match=r"Did you mean 'llmc'.*nanotron"):
        pipelines.export("main", format="llm.c", to=tmp_path)

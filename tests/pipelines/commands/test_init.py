import os
import re
import tomllib
from pathlib import Path

import pytest

from decontam._words import native
from pipelines import CleanmixError, init, run
from pipelines._recipe.load import parse_recipe
from support.projects import files_of, load_recipe

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize("template", ["starter", "mantis-50m", "pulvis-v2"])
def test_each_template_is_a_recipe_with_both_mixes(tmp_path, template):
    folder = tmp_path / "a new" / "folder"
    result = init(template, folder=folder)
    assert {"stable_mix", "decay_mix"} <= load_recipe(folder / "sources.toml").mixes.keys()
    assert sorted(result.files) == sorted(folder / name for name in files_of(folder))
    assert result.next[:2] == (f"cd '{folder}'", "datatrove plan decay_mix")


def test_the_root_recipe_is_the_starter(tmp_path):
    init(folder=tmp_path)
    written = files_of(tmp_path)
    assert written == {name: (ROOT / name).read_bytes() for name in written}
    assert len(written) == 6


def test_the_starter_calls_each_kernel_with_the_types_that_were_compiled_ahead(tmp_path):
    init(folder=tmp_path)
    run("stable_mix", recipe=tmp_path / "sources.toml", out=tmp_path / "out", workers=1)
    kernels = [each for own in native._KERNELS.values() for each in own]
    assert len(kernels) > 20
    assert [each.py_func.__qualname__ for each in kernels if len(each.signatures) != 1] == []


def test_the_starter_is_still_a_recipe_with_its_examples_uncommented(tmp_path):
    text = re.sub(r"(?m)^# (?=\[|\w+ = )", "", (ROOT / "sources.toml").read_text())
    recipe = parse_recipe(tomllib.loads(text), tmp_path / "sources.toml")
    assert recipe.sources["fineweb_edu"].parts[0].repo and recipe.evals["piqa"].repo


@pytest.mark.parametrize("name", ["sources.toml", "starter-data", "starter-data/stories.jsonl"])
@pytest.mark.parametrize("kind", ["file", "broken link"])
def test_nothing_is_written_if_anything_is_in_the_way(tmp_path, name, kind):
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    path.write_text("mine") if kind == "file" else path.symlink_to(tmp_path / "elsewhere")
    before = sorted(tmp_path.rglob("*")), files_of(tmp_path)
    with pytest.raises(CleanmixError, match=f"in the way: {re.escape(str(path))}\\. "):
        init(folder=tmp_path)
    assert (sorted(tmp_path.rglob("*")), files_of(tmp_path)) == before


def test_a_full_disk_leaves_nothing_behind(tmp_path, monkeypatch):
    synced = []

    def fill_up(descriptor):
        synced.append(descriptor)
        if len(synced) == 3:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fill_up)
    with pytest.raises(OSError, match="No space left"):
        init(folder=tmp_path / "new")
    assert list(tmp_path.iterdir()) == []


def test_an_unknown_template_gets_a_suggestion(tmp_path):
    with pytest.raises(CleanmixError, match="Did you mean 'mantis-50m'"):
        init("Mantis", folder=tmp_path)

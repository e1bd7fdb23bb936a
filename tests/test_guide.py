"""A reader who follows docs/guide.md, block by block, gets what it says."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from pipelines._recipe.load import parse_recipe
from shards import Feed
from support.projects import documents_of

GUIDE = (Path(__file__).parents[1] / "docs/guide.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"```(\w+)\n(.*?)```", GUIDE, re.S)
NEEDS_THE_HUB = "# Needs the Hub"


def follow(folder):
    """What each command printed, and each block of Python."""
    recipe, printed, latest = folder / "sources.toml", {}, ""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path, "HF_HUB_OFFLINE": "1"}
    for language, block in BLOCKS:
        if language == "text":
            assert block in latest
        elif language == "toml":
            if not block.startswith(NEEDS_THE_HUB):
                with recipe.open("a") as file:
                    print(block, file=file)
        else:
            program = {"sh": "bash", "python": sys.executable}[language]
            for command in block.splitlines() if language == "sh" else [block]:
                done = subprocess.run(
                    [program, "-c", command], cwd=folder, env=env, capture_output=True, text=True
                )
                assert done.returncode == 0, (command, done.stderr)
                latest = printed[command] = done.stdout + done.stderr
                if "--fit" in command:
                    paste_shares(recipe, done.stdout)
    return printed


def paste_shares(recipe, output):
    (fitted,) = re.findall(r"^shares = .*", output, re.M)
    before, _, last = recipe.read_text().rpartition("\nshares = ")
    recipe.write_text("\n".join([before, fitted, last.partition("\n")[2]]))


@pytest.mark.slow
def test_following_the_guide_gives_what_it_says(tmp_path):
    printed = follow(tmp_path)

    def output(words):
        (found,) = (text for command, text in printed.items() if words in command)
        return found

    assert "reference.jsonl, row 0" in output("--source reference --limit")
    assert "removed by length" in output("--removed")
    assert "Kept reference" in output("--duplicates")
    assert '[tokenizer]\npath = "tokenizer"\neos = "<|endoftext|>"' in output("--vocab-size")
    assert "warning: reference needs about" in printed["datatrove plan decay_mix"]
    assert "reference.jsonl" in output("--step 0")
    (left,) = re.findall("Q: ⟦(.*)⟧", output("--item 3"))
    assert len(left.split()) == 11 and "reported only" in output("--item 3")
    assert "decay_mix/" in output("--dry-run") and "Nothing was sent" in output("--dry-run")

    feed = Feed(tmp_path / "out/decay_mix")
    assert feed.vocab_size == 2048
    assert len(Feed(tmp_path / "out/pilot/decay_mix")) == pytest.approx(len(feed) / 10, abs=2)
    trained = documents_of(tmp_path / "out/decay_mix")["reference"]
    assert len(set(trained)) == len(trained) > 100
    assert max(map(len, trained)) <= 2000
    assert not any(re.search(r"^\*{4,}\n", text, re.M) for text in trained)

    sources = json.loads((tmp_path / "out/report/report.json").read_text())["sources"]
    assert (sources["forum"]["dropped"], sources["forum"]["duplicates"]) == (3, 1)
    assert sources["reference"]["duplicates"] > 0
    card = (tmp_path / "data.md").read_text()
    assert "PSF-2.0" in card and "shares.svg" in card
    assert (tmp_path / "shares.svg").is_file() and (tmp_path / "out/report/report.md").is_file()


def test_the_recipe_is_valid_with_its_hub_block_too(tmp_path):
    text = "".join(block for language, block in BLOCKS if language == "toml")
    recipe = parse_recipe(tomllib.loads(text), tmp_path / "sources.toml")
    assert recipe.sources["web"].parts[0].repo and recipe.evals["gsm8k"].repo

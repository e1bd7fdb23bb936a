"""A reader who installs the wheel and follows docs/guide.md gets what it says."""

import json
import os
import re
import subprocess
import tomllib

import pytest

import pipelines
from pipelines._recipe.load import parse_recipe
from shards import Feed
from support.installed import ROOT, from_wheel, install, without_checkout
from support.needs import needs
from support.projects import decode, documents_of, streams_of

GUIDE = (ROOT / "docs/guide.md").read_text(encoding="utf-8")
STEPS = re.split(r"(?m)^## ", GUIDE)  # by their numbers
NEEDS_THE_HUB = "# Needs the Hub"
UNDER = re.compile(r"# Under (\[.*\]\n)")
PASTED_INTO = {"--fit": "decay_mix", "suggest": "stable_mix"}


def blocks(steps):
    return re.findall(r"```(\w+)\n(.*?)```", "".join(steps), re.S)


def follow(folder, steps):
    """What each command printed, and each block of Python."""
    recipe, printed, latest = folder / "sources.toml", {}, ""
    venv = folder.with_name("venv")
    env = without_checkout() | {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    env |= {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin{os.pathsep}{env['PATH']}"}
    for language, block in blocks(steps):
        if language == "text":
            assert block in latest
        elif language == "toml":
            if heading := UNDER.match(block):
                recipe.write_text(recipe.read_text().replace(heading[1], heading[1] + block))
            elif not block.startswith(NEEDS_THE_HUB):
                with recipe.open("a") as file:
                    print(block, file=file)
        else:
            program = {"sh": "bash", "python": venv / "bin/python"}[language]
            for command in block.splitlines() if language == "sh" else [block]:
                done = subprocess.run(
                    [program, "-c", command], cwd=folder, env=env, capture_output=True, text=True
                )
                assert done.returncode == 0, (command, done.stderr)
                latest = printed[command] = done.stdout + done.stderr
                for mix in (mix for word, mix in PASTED_INTO.items() if word in command):
                    paste_shares(recipe, mix, done.stdout)
    return printed


def paste_shares(recipe, mix, output):
    (line,) = re.findall(r"^shares = .*", output, re.M)
    old = rf"(?s)(\[mixes\.{mix}\].*?\n)shares = [^\n]*"
    recipe.write_text(re.sub(old, lambda found: found[1] + line, recipe.read_text(), count=1))


@pytest.mark.slow
def test_following_the_guide_gives_what_it_says(tmp_path):
    folder = install(from_wheel, tmp_path).with_name("empty")
    folder.mkdir()
    run_the_starter(folder)
    build_and_train(folder)
    needs(module="torch")
    sweep(folder)
    write_the_card(folder)
    change_the_data(folder)


def run_the_starter(folder):
    assert "forum" in follow(folder, STEPS[1:2])["datatrove run decay_mix"]
    report = pipelines.report("stable_mix", out=folder / "out", recipe=folder / "starter.toml")
    assert report.sources["forum"].dropped == 3


def build_and_train(folder):
    printed = follow(folder, STEPS[2:11])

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

    feed = Feed(folder / "out/decay_mix")
    assert feed.vocab_size == 2048
    assert len(Feed(folder / "out/pilot/decay_mix")) == pytest.approx(len(feed) / 10, abs=2)
    trained = documents_of(folder / "out/decay_mix")["reference"]
    assert len(set(trained)) == len(trained) > 100
    assert max(map(len, trained)) <= 2000
    assert not any(re.search(r"^\*{4,}\n", text, re.M) for text in trained)

    sources = json.loads((folder / "out/report/report.json").read_text())["sources"]
    assert (sources["forum"]["dropped"], sources["forum"]["duplicates"]) == (3, 1)
    assert sources["reference"]["duplicates"] > 0


def sweep(folder):
    before = Feed(folder / "out/decay_mix")
    printed = follow(folder, STEPS[11:12])["datatrove suggest search"]
    assert "Fitted to 8 runs" in printed and "Left out" not in printed
    shares = tomllib.loads(re.search(r"^shares = .*", printed, re.M)[0])["shares"]
    built = Feed(folder / "out/stable_mix").shares
    assert built == pytest.approx({name: shares[name] / 100 for name in built})
    kept = [Feed(each).build_id for each in folder.glob("out/.earlier/*/decay_mix")]
    assert before.build_id in kept and Feed(folder / "out/decay_mix").build_id not in kept


def write_the_card(folder):
    _, pushed = follow(folder, STEPS[12:13]).values()
    assert "decay_mix/" in pushed and "Nothing was sent" in pushed
    card = (folder / "data.md").read_text()
    assert "PSF-2.0" in card and "shares.svg" in card
    assert (folder / "shares.svg").is_file() and (folder / "out/report/report.md").is_file()


def change_the_data(folder):
    frozen = Feed(folder / "out/stable_mix").build_id
    printed = follow(folder, STEPS[13:])
    assert "Earlier steps hold 1 item" in printed["decontam report rest"]
    assert Feed(folder / "out/rest").mixes[0].build_id == frozen
    post = json.loads((folder / "bread.jsonl").read_text())["question"]
    rest = folder / "out/rest"
    sources = json.loads((rest / "manifest.json").read_text())["sources"]
    (branch,) = (each["cursor"] for each in sources if each["name"] == "forum")
    stream = streams_of(rest)["forum"]
    before, after = decode(rest, stream[:branch]), decode(rest, stream[branch:])
    assert any(post in text for text in before)
    assert after and not any(post in text for text in after)


def test_the_recipe_is_valid_with_its_hub_block_too(tmp_path):
    tables = (block for language, block in blocks(STEPS) if language == "toml")
    text = "".join(block for block in tables if not UNDER.match(block))
    recipe = parse_recipe(tomllib.loads(text), tmp_path / "sources.toml")
    assert recipe.sources["web"].parts[0].repo and recipe.evals["gsm8k"].repo

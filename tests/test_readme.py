"""The README's commands run as written, and the manual's links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from pipelines._recipe.chain import chain_of
from support.projects import load_recipe

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[0].read_text(encoding="utf-8"), re.S)


@pytest.mark.slow
def test_the_commands_and_the_python_run_in_an_empty_folder(tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    install, *commands = blocks("sh")
    assert "pip install ." in install  # test_install.py does that
    scripts = [["bash", "-ec", each] for each in commands]
    scripts += [
        [sys.executable, "-c", f"{each}\nassert x.shape == y.shape"] for each in blocks("python")
    ]
    for script in scripts:
        done = subprocess.run(
            script, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
    assert (tmp_path / "out/report/report.html").is_file()
    kept, original = (tmp_path / folder / "forum.jsonl" for folder in ("clean", "starter-data"))
    assert set(kept.read_bytes().splitlines()) < set(original.read_bytes().splitlines())


def test_the_recipe_is_valid(tmp_path):
    (recipe,) = blocks("toml")
    (tmp_path / "sources.toml").write_text(recipe)
    chain = chain_of(load_recipe(tmp_path / "sources.toml"), "decay_mix")
    assert [mix.steps for mix in chain] == [7630, 1526]


def anchors(page):
    prose = re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https://)([^)\s]+)\)", page.read_text(encoding="utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link

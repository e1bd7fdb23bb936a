import io
import shutil
import subprocess
import sys
import tomllib
import warnings
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import pytest
from rich.console import Console

from pipelines._commands.lock import lock
from pipelines._errors import CleanmixError, CleanmixWarning
from pipelines._lock.lock import pin_recipe, pin_unlocked
from pipelines._recipe.presets import PRESETS
from support.projects import load_recipe

TABLES = [
    '[tokenizer]\nrepo = "acme/model"\neos = "</s>"\n',
    '[sources.web]\nrepo = "acme/web"\nfiles = "web/*"\n',
    '[sources.books]\nrepo = "acme/web"\nfiles = "books/*"\n',
    '[sources.notes]\nfiles = "notes.jsonl"\n',
    "[evals.piqa]\n",
]
MAJOR = int(version("tokenizers").partition(".")[0])
PIQA = PRESETS["piqa"]["revision"]


@pytest.fixture
def recipe(hub, tmp_path):
    hub.add("acme/model", {}, kind="model", commit="1" * 40)
    hub.add("acme/web", {}, commit="a" * 40)
    hub.add("baber/piqa", {}, commit=PIQA)
    (tmp_path / "sources.toml").write_text("".join(TABLES))
    return tmp_path / "sources.toml"


@pytest.fixture
def stored(recipe, cache):
    pin_recipe(recipe, cache)
    return recipe.with_name("sources.lock")


def relock(recipe, **options):
    return lock(recipe=recipe, out=recipe.parent / "out", **options)


def commits(pinned):
    """The first digit of each commit: the tokenizer's, then the Hub sources'."""
    parts = [source.parts[0] for source in pinned.sources.values() if source.parts[0].repo]
    return "".join(table.revision[0] for table in (pinned.tokenizer, *parts))


def move(hub):
    hub.add("acme/model", {}, kind="model", commit="2" * 40)
    hub.add("acme/web", {}, commit="b" * 40)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_the_lock_has_its_version_the_algorithm_each_commit_and_the_presets(hub, stored):
    pins = [
        ("evals.piqa", "baber/piqa", PIQA, PIQA),
        ("sources.books", "acme/web", "main", "a" * 40),
        ("sources.web", "acme/web", "main", "a" * 40),
        ("tokenizer", "acme/model", "main", "1" * 40),
    ]
    table = {
        "algorithm": 3,
        "tokenizers": MAJOR,
        "pins": [dict(zip(("name", "repo", "revision", "commit"), p, strict=True)) for p in pins],
        "presets": {"piqa": PRESETS["piqa"]},
    }
    assert tomllib.loads(stored.read_text()) == {"format": 1, "recipes": {"sources.toml": table}}
    assert len(hub.requests) == 3


def test_the_order_of_the_recipe_does_not_show_in_the_lock(recipe, stored, cache):
    first = stored.read_bytes()
    stored.unlink()
    recipe.write_text("".join(reversed(TABLES)))
    pin_recipe(recipe, cache)
    assert stored.read_bytes() == first


def test_a_moved_branch_changes_nothing_until_update_says_what_moved(hub, recipe, stored, cache):
    move(hub)
    hub.requests.clear()
    assert not relock(recipe).written
    assert (commits(pin_recipe(recipe, cache, locked=True)), hub.requests) == ("1aa", [])
    result = relock(recipe, update=True)
    assert [pin.change for pin in result.pins] == ["kept", "moved", "moved", "moved"]
    Console(file=(shown := io.StringIO()), width=80).print(result)
    assert f"Moved sources.web: acme/web@main {'a' * 12} -> {'b' * 12}\n" in shown.getvalue()
    assert commits(pin_recipe(recipe, cache, locked=True)) == "2bb"


@pytest.mark.parametrize(
    ("name", "expected"),
    [("web", "1ba"), ("sources.books", "1ab"), ("acme/web", "1bb"), (["tokenizer", "web"], "2ba")],
)
def test_update_by_name_moves_only_that(hub, recipe, stored, cache, name, expected):
    move(hub)
    relock(recipe, update=name)
    assert commits(pin_recipe(recipe, cache)) == expected


def test_an_update_that_fails_leaves_the_lock_alone(hub, recipe, stored):
    before = stored.read_bytes()
    move(hub)
    with pytest.raises(CleanmixError, match=r"nothing named 'wbe'\. Did you mean 'web'"):
        relock(recipe, update="wbe")
    hub.fail("acme/model", 403)
    with pytest.raises(CleanmixError, match="tokenizer: The Hub denied"):
        relock(recipe, update=True)
    assert stored.read_bytes() == before


def test_a_renamed_source_keeps_its_commit_and_a_new_revision_does_not(hub, recipe, stored, cache):
    hub.add("acme/web", {}, branch="v2", commit="c" * 40)
    move(hub)
    edit(recipe, "sources.web", "sources.crawl")
    edit(recipe, '"books/*"', '"books/*"\nrevision = "v2"')
    changes = {pin.name: pin.change for pin in relock(recipe).pins if pin.change != "kept"}
    assert changes == {"sources.books": "moved", "sources.crawl": "added", "sources.web": "removed"}
    assert commits(pin_recipe(recipe, cache)) == "1ac"


def test_a_preset_that_a_release_changed_waits_for_update(recipe, stored, cache, monkeypatch):
    monkeypatch.setitem(PRESETS, "piqa", PRESETS["piqa"] | {"question": "Q: {goal}"})
    assert relock(recipe, update="web").notes == ()
    assert pin_recipe(recipe, cache, locked=True).evals["piqa"].question == "{goal}"
    assert relock(recipe, update="piqa").notes == ("The preset piqa changed: question.",)
    assert pin_recipe(recipe, cache).evals["piqa"].question == "Q: {goal}"


@pytest.mark.parametrize("update", [True, "algorithm"])
def test_a_newer_algorithm_waits_to_be_asked_for(recipe, stored, cache, update):
    edit(stored, "algorithm = 3", "algorithm = 1")
    relock(recipe, update="web")
    assert pin_recipe(recipe, cache).algorithm == 1
    assert relock(recipe, update=update).notes == ("The algorithm moved from 1 to 3.",)
    assert pin_recipe(recipe, cache).algorithm == 3


def test_moving_the_algorithm_moves_no_pin(hub, recipe, stored):
    newest = stored.read_text()
    edit(stored, "algorithm = 3", "algorithm = 1")
    hub.requests.clear()
    relock(recipe, update="algorithm")
    assert (stored.read_text(), hub.requests) == (newest, [])


def test_locked_refuses_a_missing_lock(hub, recipe, cache):
    with pytest.raises(CleanmixError, match=r"sources\.lock is missing.*datatrove lock"):
        pin_recipe(recipe, cache, locked=True)
    assert hub.requests == []


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ('"web/*"', '"web/*"\nrevision = "v2"', "sources.web"),
        ('files = "web/*"', 'split = "train"', "sources.web"),
        ("acme/model", "acme/other", "tokenizer"),
        (TABLES[2], "", "sources.books"),
        ("[evals.piqa]", '[evals.piqa]\n[evals.mmlu]\nfiles = "local.jsonl"', "evals.mmlu"),
        ("[evals.piqa]", '[evals.piqa]\n[decontam]\naudit = ["similar"]', "decontam.similar"),
    ],
)
def test_locked_refuses_an_outdated_lock(recipe, stored, cache, old, new, name):
    before = stored.read_bytes()
    edit(recipe, old, new)
    with pytest.raises(CleanmixError, match=f"out of date for {name}, "):
        pin_recipe(recipe, cache, locked=True)
    assert stored.read_bytes() == before


def test_a_lock_saved_on_windows_is_used_and_not_rewritten(hub, recipe, stored, cache):
    saved = b"\xef\xbb\xbf" + stored.read_bytes().replace(b"\n", b"\r\n")
    stored.write_bytes(saved)
    move(hub)
    assert [commits(pin_recipe(recipe, cache, locked=on)) for on in (True, False)] == ["1aa"] * 2
    assert stored.read_bytes() == saved


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("format = 1", "format = 2\nnovelty = 1", "format 2.*Upgrade"),
        ("algorithm = 3", "algorithm = 4", "algorithm 4.*Upgrade"),
        ("format = 1", "<<<<<<< HEAD\nformat = 1", "merge conflict"),
        ("format = 1", "", "damaged.*format"),
        ("a" * 40, "main", "damaged.*not a commit"),
        (f'commit = "{PIQA}"', f'commit = "{"f" * 40}"', "damaged.*spells out"),
        ("algorithm = 3", "algorithm = [", "damaged"),
    ],
)
def test_a_damaged_or_newer_lock_is_refused_and_kept(recipe, stored, cache, old, new, said):
    edit(stored, old, new)
    before = stored.read_bytes()
    with pytest.raises(CleanmixError, match=f"sources.lock .*{said}"):
        pin_recipe(recipe, cache)
    assert stored.read_bytes() == before


def test_a_copied_recipe_starts_from_the_same_pins_and_then_has_its_own(hub, recipe, stored, cache):
    move(hub)
    other = shutil.copy(recipe, recipe.with_name("ablation.toml"))
    assert commits(pin_recipe(other, cache)) == "1aa"
    edit(other, TABLES[2], "")
    relock(other, update=True)
    assert commits(pin_recipe(other, cache, locked=True)) == "2b"
    assert commits(pin_recipe(recipe, cache, locked=True)) == "1aa"


def test_recipes_locked_at_once_all_keep_their_pins(recipe, cache):
    copies = [shutil.copy(recipe, recipe.with_name(f"{n}.toml")) for n in range(6)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda copy: pin_recipe(copy, cache), copies))
    assert {commits(pin_recipe(copy, cache, locked=True)) for copy in copies} == {"1aa"}


def test_a_read_only_folder_serves_only_a_recipe_that_is_all_commits(recipe, cache, tmp_path):
    folder = tmp_path / "frozen"
    folder.mkdir()
    (folder / "open.toml").write_text("".join(TABLES))
    (folder / "fixed.toml").write_text("".join(TABLES[3:]))
    folder.chmod(0o555)
    assert pin_recipe(folder / "fixed.toml", cache).evals["piqa"].revision == PIQA
    with pytest.raises(CleanmixError, match=r"sources\.books: .* is read-only"):
        pin_recipe(folder / "open.toml", cache)
    assert not (folder / "sources.lock").exists()


def test_a_read_only_folder_refuses_an_update(recipe, stored):
    edit(stored, "algorithm = 3", "algorithm = 2")
    recipe.parent.chmod(0o555)
    with pytest.raises(CleanmixError, match="read-only"):
        relock(recipe, update="algorithm")
    recipe.parent.chmod(0o755)


def test_a_renamed_repository_is_named_each_time_until_the_recipe_follows(hub, recipe, cache):
    hub.add("newco/web", {}, commit="c" * 40)
    hub.renamed["acme/web"] = "newco/web"
    for _ in range(2):
        with pytest.warns(CleanmixWarning, match="renamed to newco/web"):
            pin_recipe(recipe, cache)
    edit(recipe, '"acme/web"', f'"newco/web"\nrevision = "{"c" * 40}"')
    with warnings.catch_warnings(action="error", category=CleanmixWarning):
        assert commits(pin_recipe(recipe, cache)) == "1cc"


def test_a_source_named_algorithm_does_not_hide_the_stamp(hub, recipe, stored, cache):
    edit(recipe, "sources.web", "sources.algorithm")
    edit(stored, "algorithm = 3", "algorithm = 2")
    move(hub)
    relock(recipe, update="algorithm")
    pinned = pin_recipe(recipe, cache)
    assert (pinned.algorithm, commits(pinned)) == (3, "1aa")


def test_pinning_without_a_lock_writes_none(recipe, cache):
    assert commits(pin_unlocked(load_recipe(recipe), cache)) == "1aa"
    assert not recipe.with_name("sources.lock").exists()


@pytest.mark.slow
def test_a_current_lock_needs_no_hub_client(recipe, stored):
    code = (
        "import sys; from pipelines import lock, run, scan; lock();"
        "sys.exit(bool({'huggingface_hub', 'httpx', 'fsspec', 'datasets'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=recipe.parent).returncode == 0

"""The same inputs give the same bytes, and a change redoes what depends on it and nothing else."""

import os
import shutil
import warnings
from pathlib import Path

import pytest

import pipelines
from pipelines._mix import earlier, folder
from pipelines._storage import files
from support.projects import QUESTION, files_of, texts

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("small_windows")]


@pytest.fixture
def built(project):
    project.source("web", [QUESTION, *texts("web", 599)], files=60)
    project.source("books", texts("books", 100), files=2, max_epochs=2)
    project.mix("first", 20, {"web": 3, "books": 1})
    project.mix("main", 5, {"web": 1, "books": 1}, after="first")
    project.first = project.run()
    return project


def work(result):
    return result.scanned, result.tokenized, [mix.built for mix in result.mixes]


def stamps(folder):
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.rglob("*")}


def test_two_workers_in_another_folder_give_the_same_files(built, tmp_path_factory):
    other = tmp_path_factory.mktemp("other") / "copy"
    shutil.copytree(built.folder, other, ignore=shutil.ignore_patterns("out"))
    pipelines.run("main", recipe=other / "sources.toml", out=other / "elsewhere", workers=2)
    for mix in ("first", "main"):
        assert files_of(other / "elsewhere" / mix) == built.files(mix)


def test_a_fuller_cache_and_building_one_mix_at_a_time_change_nothing(built):
    built.mix("large", 90, {"web": 1})
    options = {"out": built.folder / "second"}
    for mix in ("large", "first", "main"):
        built.run(mix, **options)
    for mix in ("first", "main"):
        assert files_of(options["out"] / mix) == built.files(mix)


def test_a_rerun_reads_no_file_and_touches_no_output(built, monkeypatch):
    before = stamps(built.out / "main")
    monkeypatch.setattr(files, "_settled_stamp", None)
    assert work(built.run()) == (0, 0, [False, False])
    assert stamps(built.out / "main") == before


def test_finished_mixes_need_no_cache(built):
    shutil.rmtree(built.out / "cache")
    assert work(built.run()) == (0, 0, [False, False])


def test_new_shares_read_only_data_not_read_before(built):
    built.mix("first", 20, {"web": 2, "books": 1})
    assert work(built.run()) == (0, 0, [True, True])
    built.mix("main", 40, {"web": 1}, after="first")
    more = built.run()
    assert more.scanned == more.tokenized > 0
    entries = [path for path in (built.out / "cache/tokens").rglob("*") if path.is_file()]
    assert len(entries) == built.first.tokenized + more.tokenized


def test_editing_a_later_mix_leaves_the_earlier_untouched(built):
    before = stamps(built.out / "first")
    built.source("new", texts("new", 50))
    built.mix("main", 9, {"web": 1, "new": 1}, after="first")
    assert work(built.run())[2] == [False, True]
    assert stamps(built.out / "first") == before


def test_a_new_eval_set_scans_again_but_does_not_tokenize(built):
    leak = next(text for text in built.documents("first")["books"] if len(text.split()) > 14)
    built.write("more.jsonl", [{"question": leak}])
    built.tables["evals"]["more"] = {"files": "more.jsonl", "question": "{question}"}
    scanned, tokenized, rebuilt = work(built.run())
    assert (scanned > 0, tokenized, rebuilt) == (True, 0, [True, True])
    assert leak not in built.documents()["books"]


def test_a_rule_that_drops_nothing_more_keeps_the_shards_and_the_build_id(built):
    before = stamps(built.out / "main")[built.out / "main/00000.bin"]
    built.tables["decontam"] = {"audit": ["9-gram"]}
    again = built.run()
    assert work(again)[1:] == (0, [False, False])
    assert stamps(built.out / "main")[built.out / "main/00000.bin"] == before
    assert again.mixes[1].build_id == built.first.mixes[1].build_id
    assert built.findings()["rules"]["audit"] == ["9-gram"]
    assert pipelines.verify("main", out=built.out, workers=1).ok


def test_a_new_tokenizer_tokenizes_again_but_does_not_scan(built):
    built.tables["tokenizer"]["bos"] = "<|endoftext|>"
    scanned, tokenized, rebuilt = work(built.run())
    assert (scanned, tokenized > 0, rebuilt) == (0, True, [True, True])


def test_an_edit_that_keeps_size_and_mtime_is_noticed_and_only_that_file_is_read(built):
    path = built.folder / "books/001.jsonl"
    status = path.stat()
    path.write_text(path.read_text().replace("books", "BOOKS"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert work(built.run()) == (1, 1, [True, True])
    assert any(text.startswith("BOOKS") for text in built.documents()["books"])


def test_a_touched_file_changes_nothing(built):
    (built.folder / "books/001.jsonl").touch()
    assert work(built.run()) == (0, 0, [False, False])


def test_a_new_file_under_a_glob_is_noticed(built):
    built.write("books/new.jsonl", texts("later", 100))
    assert work(built.run()) == (1, 1, [True, True])


def test_a_new_seed_gives_other_bytes(built):
    before = built.files()["00000.bin"]
    built.tables["seed"] = 1
    built.run()
    assert built.files()["00000.bin"] != before


def test_a_later_mix_notices_that_the_earlier_was_rebuilt_alone(built):
    built.mix("first", 21, {"web": 3, "books": 1})
    built.run("first")
    assert work(built.run())[2] == [False, True]


@pytest.mark.parametrize("name", ["00000.bin", "hits.parquet", "manifest.json", "tokenizer.json"])
def test_a_damaged_output_is_written_again(built, name):
    before, path = built.files("first"), built.out / "first" / name
    path.write_bytes(bytes([before[name][0] ^ 1]) + before[name][1:])
    built.run()
    assert built.files("first") == before


def test_a_pilot_rounds_up_and_shares_the_cache(built, monkeypatch):
    monkeypatch.chdir(built.folder)
    pilot = built.run(out=None, scale=0.1)
    assert [(mix.steps, mix.folder.as_posix()) for mix in pilot.mixes] == [
        (2, "out/pilot/first"),
        (1, "out/pilot/main"),
    ]
    assert work(pilot) == (0, 0, [True, True])


def test_a_moved_tokenizer_is_renamed_in_the_findings_and_nothing_else(built):
    (built.folder / "tokenizer.json").rename(built.folder / "moved.json")
    built.tables["tokenizer"]["path"] = "moved.json"
    assert work(built.run()) == (0, 0, [False, False])
    assert built.findings()["tokenizer"]["name"] == "moved.json"


@pytest.mark.parametrize(
    "path", ['"data/w.txt"', '"data" / "w.txt"', 'min(HERE.glob("data/*.txt"))']
)
def test_an_edit_to_a_generators_word_list_is_noticed(project, path):
    (project.folder / "maker.py").write_text(
        "from pathlib import Path\nHERE = Path(__file__).parent\n"
        f"def make(seed, block): return [(HERE / {path}).read_text()] * 20"
    )
    project.tables["sources"]["made"] = {"generator": "maker:make"}
    project.mix("main", 1, {"made": 1})
    (project.folder / "data").mkdir()
    for word in ("apple", "river"):
        (project.folder / "data/w.txt").write_text(word)
        project.run(trust_code=True)
        assert set(project.documents()["made"]) == {word}


def warnings_of(command):
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        command()
    return sorted(str(each.message) for each in given)


def test_each_warning_comes_once_with_every_run_of_the_mixes_that_it_concerns(project):
    project.source("web", texts("web", 100) * 2)
    project.source("books", texts("books", 100), bad_rows="skip")
    (project.folder / "books/empty.jsonl").touch()
    project.tables["sources"]["again"] = project.tables["sources"]["books"]
    project.mix("first", 2, {"web": 1})
    project.mix("main", 2, {"web": 1, "books": 1, "again": 1}, after="first")
    given = warnings_of(project.run)
    for words in ("repeat another of its own", "share rows", "empty.jsonl"):
        assert sum(words in each for each in given) == 1
    assert warnings_of(project.run) == given
    (own,) = warnings_of(lambda: project.run("first"))
    assert "of the documents read from web repeat" in own


def test_the_run_names_the_mixes_that_it_made_stale(built):
    built.mix("last", 1, {"web": 1}, after="main")
    assert built.run("last").stale == ()
    built.mix("first", 21, {"web": 3, "books": 1})
    assert built.run("first").stale == ("last", "main")


@pytest.mark.parametrize("one_at_a_time", [False, True])
def test_a_new_licence_or_tokenizer_path_reads_nothing_and_keeps_the_shards(built, one_at_a_time):
    built.tables["sources"]["books"]["license"] = "MIT"
    (built.folder / "tokenizer.json").rename(built.folder / "moved.json")
    built.tables["tokenizer"]["path"] = "moved.json"
    if one_at_a_time:
        assert work(built.run("first")) == (0, 0, [False])
    assert work(built.run()) == (0, 0, [False, False])
    assert built.findings()["sources"]["books"]["license"] == "MIT"
    built.run(out=built.folder / "anew")
    for mix in ("first", "main"):
        assert files_of(built.folder / "anew" / mix) == built.files(mix)


def test_a_new_licence_does_not_hide_another_change(built):
    built.tables["sources"]["books"] |= {"license": "MIT", "text": "Book: {text}"}
    assert work(built.run())[2] == [True, True]
    built.tables["sources"]["books"]["license"] = "CC0-1.0"
    path = built.folder / "books/001.jsonl"
    path.write_text(path.read_text().replace("books", "BOOKS"))
    assert work(built.run()) == (1, 1, [True, True])


def test_an_interrupt_while_only_the_findings_change_leaves_a_whole_build(built, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    before = built.files("first")
    built.tables["decontam"] = {"audit": ["9-gram"]}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(earlier, "write_manifest", interrupt)
        built.run()
    assert built.files("first") == before
    assert pipelines.verify("main", out=built.out, workers=1).ok
    assert work(built.run()) == (0, 0, [False, False])
    assert built.findings()["rules"]["audit"] == ["9-gram"]


def test_without_hard_links_or_an_atomic_swap_the_result_is_the_same(built, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    monkeypatch.setattr(folder.Staging, "exchange", lambda *_: False)
    built.tables["decontam"] = {"audit": ["9-gram"]}
    assert work(built.run())[1:] == (0, [False, False])
    assert pipelines.verify("main", out=built.out, workers=1).ok


@pytest.mark.parametrize("name", ["latest", "main.json"])
def test_a_damaged_note_of_origin_gives_a_clear_message_and_a_run_mends_it(built, name):
    path = built.out / ".origin" / name
    content = path.read_bytes()
    path.write_bytes(content[:-3] + b"\xff" + content[-2:])
    with pytest.raises(pipelines.CleanmixError, match=r"Name a mix|missing or damaged"):
        pipelines.report(out=built.out, evidence=True)
    built.run()
    assert pipelines.report(out=built.out, evidence=True).mix == "main"

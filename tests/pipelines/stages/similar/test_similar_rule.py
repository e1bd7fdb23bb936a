import json
import shutil
import subprocess
import sys

import pytest

import pipelines
from support.embedding import TABLE, model_files, prose, reworded

pytestmark = pytest.mark.slow


def test_reworded_items_are_hits_with_offsets_and_scores_and_drop_nothing(project):
    project.scan()
    hits, web = project.close(), project.report()["sources"]["web"]
    found = {hit["item"]: project.web[hit["row"]][hit["start"] : hit["end"]] for hit in hits}
    assert found == {n: reworded(project.items[n]) for n in range(20)} | {20: project.items[20]}
    assert all(hit["score"] >= 0.999 and not hit["dropped"] for hit in hits)
    assert web["overlap"]["quiz"]["similar"] == {"documents": 21, "items": 21}
    assert web["dropped"] == 1
    assert project.report()["evals"]["quiz"]["touched"] == 1


def test_the_rule_changes_no_shard_byte_and_no_build_id(project):
    def shards():
        return {name: data for name, data in project.files().items() if name.endswith(".bin")}

    first, with_rule = project.run(), shards()
    assert pipelines.report(out=project.out).similar.sources["web"].evals["quiz"].items == 21
    shutil.rmtree(project.out)
    project.tables["decontam"]["audit"] = []
    assert project.run().mixes[0].build_id == first.mixes[0].build_id
    assert shards() == with_rule != {}
    assert pipelines.report(out=project.out).similar is None


def test_turning_the_rule_on_after_a_build_only_adds_findings(project):
    project.tables["decontam"]["audit"] = []
    project.run()
    project.tables["decontam"]["audit"] = ["similar"]
    again = project.run()
    assert (again.scanned, again.tokenized, again.mixes[0].built) == (0, 0, False)
    assert len(project.findings()["similar"]["sources"]["web"]["hits"]) == 21


def test_the_model_is_pinned_and_a_moved_branch_changes_nothing(project, hub):
    before = project.scan().similar
    assert before.settings.commit == project.commit
    assert project.commit in (project.folder / "sources.lock").read_text()
    hub.add("someone/embedder", model_files(TABLE**2), kind="model")
    shutil.rmtree(project.out)
    assert project.scan().similar == before
    pipelines.lock(recipe=project.recipe, out=project.out, update=True)
    assert project.scan().similar.sources != before.sources


def test_results_do_not_depend_on_workers_or_on_the_cache(project):
    project.source("web", project.web * 6, files=3)
    project.settings["words"] = 30_000
    first = project.scan().similar, project.close()
    for number, path in enumerate(sorted(project.entries())):
        if number % 2:
            path.write_bytes(path.read_bytes()[:-1])
    assert (project.scan().similar, project.close()) == first
    shutil.rmtree(project.out)
    assert (project.scan(workers=2).similar, project.close()) == first


def test_a_new_threshold_embeds_nothing_and_a_new_item_is_seen(project):
    words = project.items[30].split()
    project.source("web", [reworded(" ".join(words[:20]) + " " + prose(project.chance, 1))])
    project.scan()
    entries = project.entries()
    assert project.close() == []
    project.settings["threshold"] = 0.6
    project.scan()
    assert [hit["item"] for hit in project.close()] == [30]
    assert project.entries() == entries
    project.write("quiz.jsonl", [{"question": project.items[30]}])
    project.scan()
    assert [hit["item"] for hit in project.close()] == [0]


def test_the_sample_keeps_to_its_budget_follows_the_seed_and_grows_by_adding(project):
    def rows(words, seed=0):
        project.settings["words"], project.tables["seed"] = words, seed
        sample = project.scan().similar.sources["web"]
        assert words - 100 < sample.words <= words
        assert sample.share == sample.words / project.report()["sources"]["web"]["words"]
        assert not sample.complete
        return {hit["row"] for hit in project.close()}

    assert set() < rows(3000) < rows(8000) != rows(8000, seed=1)


def test_items_are_found_across_every_cut_of_a_long_document(project):
    copies = [reworded(item) for item in project.items[:3]]
    filler = [prose(project.chance, 197) for _ in copies]
    book = "\n".join(line for pair in zip(filler, copies, strict=True) for line in pair)
    book += "\n" + prose(project.chance, 197)
    assert all(
        book.index(c) < len(book) * n // 4 < book.index(c) + len(c) for n, c in enumerate(copies, 1)
    )
    project.source("web", [book])
    sample = project.scan().similar.sources["web"]
    assert [
        book[hit["start"] : hit["end"]] for hit in sorted(project.close(), key=lambda h: h["item"])
    ] == copies
    assert (sample.documents, sample.words, sample.complete) == (1, len(book.split()), True)


def test_a_generator_is_sampled_too(project):
    project.tables["sources"]["made"] = {"generator": "brackets"}
    project.settings["words"] = 1000
    assert project.scan().similar.sources["made"].documents > 0


def test_clean_keeps_what_the_recipe_uses_and_frees_the_rest(project):
    def clean():
        pipelines.clean(recipe=project.recipe, out=project.out)
        return project.entries()

    project.scan()
    old = project.entries()
    assert clean() == old != {}
    project.write("quiz.jsonl", [{"question": project.items[0]}])
    project.scan()
    new = {path: inode for path, inode in project.entries().items() if path not in old}
    assert clean() == new != {}
    project.tables["decontam"]["audit"] = []
    assert clean() == {}


def test_deleted_downloads_are_fetched_for_the_sample_and_deleted_again(project, hub):
    hub.add(
        "someone/web", {"a.jsonl": "".join(json.dumps({"text": t}) + "\n" for t in project.web)}
    )
    project.tables["sources"]["web"] = {"repo": "someone/web", "files": "a.jsonl"}
    for words in (100, 10**6):
        project.settings["words"] = words
        project.run(delete_downloads=True)
        assert not list(project.out.glob("cache/hub/**/a.jsonl"))
    assert len(project.findings()["similar"]["sources"]["web"]["hits"]) == 21


@pytest.mark.parametrize("command", ["run", "scan"])
def test_without_the_extra_the_rule_says_how_to_install_it_at_once(project, monkeypatch, command):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ValueError, match="pip install onnxruntime"):
        getattr(project, command)()
    assert not (project.out / "cache/index").exists()
    assert not (project.out / "cache/hits").exists()
    project.tables["decontam"]["audit"] = []
    getattr(project, command)()


def test_a_missing_model_file_is_refused_at_once_with_those_that_exist(project):
    project.settings["file"] = "model.onnx"
    with pytest.raises(pipelines.CleanmixError, match=r"has no model.onnx.*model_quantized.onnx"):
        project.run()
    assert not (project.out / "cache/hits").exists()


def test_a_cached_audit_does_not_load_the_runtime(project):
    project.scan()
    script = "import pipelines, sys; print(bool(pipelines.scan().similar), *sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=project.folder,
        capture_output=True,
        text=True,
        check=True,
    )
    found, *modules = done.stdout.split()
    assert found == "True"
    assert not {"onnxruntime", "torch"} & set(modules)


def test_a_passage_in_a_later_piece_is_placed_in_its_rows_prepared_text(project):
    project.scan()
    whole = {(hit["row"], hit["item"]) for hit in project.close()}
    steps = [{"use": "replace", "pattern": "😀", "with": "ab"}, {"use": "split", "chars": 500}]
    project.tables["sources"]["web"]["prepare"] = steps
    project.scan()
    hits = project.close()
    assert {(hit["row"], hit["item"]) for hit in hits} >= whole and len(whole) > 15
    for hit in (each for each in hits if each["row"] % 10 == 0):
        text = project.web[hit["row"]].replace("😀", "ab")
        assert text[hit["start"] : hit["end"]].strip() == text.split("\n")[1]


def test_the_rule_sees_prepared_text_and_places_a_piece_in_its_row(project):
    copy, before = reworded(project.items[0]), prose(project.chance, 40)
    steps = [
        {"use": "replace", "pattern": "#", "with": ""},
        {"use": "split", "chars": len(before) + 9},
    ]
    rows = [f"{before}\n\n{'#'.join(copy)}"]
    project.source("web", rows, text="<s>{text}", special="<s>", prepare=steps)
    project.scan()
    [match] = pipelines.show(out=project.out, rule="similar").matches
    assert (match.place.start, match.excerpt.match) == (len(f"<s>{before}\n\n"), copy)

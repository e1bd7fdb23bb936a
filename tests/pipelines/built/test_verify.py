import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner

import pipelines
from pipelines._cli.datatrove import app
from pipelines._errors import CleanmixError
from pipelines._findings.stored import load_findings
from pipelines._stages.tokens.encoder import open_json
from pipelines._streams.validation import ValidationGate
from shards import Feed
from shards._manifest import read_chain, read_manifest, served_steps, write_manifest
from support.findings import save_findings
from support.mixes import mend_checksums
from support.printing import printed
from support.projects import QUESTION, SHORT, TOKENIZER, decode, streams_of, texts


def verify(project, **options):
    return pipelines.verify("main", **{"out": project.out, "workers": 1} | options)


def failed(result):
    breaches = {c.name: c.breaches or (c.detail,) for c in result.checks if c.status == "failed"}
    assert result.ok == (not breaches)
    return breaches


def encode(text):
    return open_json(TOKENIZER, 0, None).encode(pa.array([text], pa.large_string()))[0]


def rewrite(project, source, stream):
    """Put another stream into a source's rows, in step with their overlap and their checksums."""
    chain, cursor = read_chain(project.out / "main"), 0
    for (folder, mix), steps in zip(chain, served_steps(chain), strict=True):
        label, left = [each.name for each in mix.sources].index(source), steps * mix.rows
        for shard in mix.shards:
            labels = np.fromfile(folder / shard.sources.name, "<u2")[: max(left, 0)]
            rows = np.memmap(folder / shard.tokens.name, "<u2", "r+").reshape(-1, mix.seq_len + 1)
            for row in np.flatnonzero(labels == label):
                rows[row] = stream[cursor : cursor + mix.seq_len + 1]
                cursor += mix.seq_len
            left -= shard.steps * mix.rows
        mend_checksums(folder)


def plant(project, source, position, tokens):
    stream = streams_of(project.out / "main")[source]
    stream[position : position + len(tokens)] = tokens
    rewrite(project, source, stream)


def test_an_honest_build_passes_and_every_document_is_judged_once(project):
    result = verify(project)
    assert result.ok and result.complete and result.mixes == ("first", "main")
    served = sum((s[:-1] == 0).sum() + 1 for s in streams_of(project.out / "main").values())
    assert result.checks[-1].detail.startswith(f"{served + 3} decoded documents")
    assert "passed every check" in printed(result)


@pytest.mark.parametrize(
    "name",
    ["first/00002.bin", "main/00000.sources", "main/validation/00000.bin", "main/hits.parquet"],
)
def test_a_flipped_byte_is_named(project, name):
    np.memmap(project.out / name, mode="r+")[5] ^= 0x40
    assert failed(verify(project))["checksums"] == (f"{project.out / name} fails its checksum.",)


def test_a_missing_shard_fails_and_the_rest_is_said_to_be_unchecked(project):
    (project.out / "first/00001.bin").unlink()
    result = verify(project)
    assert failed(result) == {"checksums": (f"{project.out / 'first/00001.bin'} is missing.",)}
    assert [each.status for each in result.checks[1:]] == ["skipped"] * 4


def forge(folder, **changes):
    manifest = read_manifest(folder)
    sources = [
        replace(each, **{key: values[n] for key, values in changes.items()})
        for n, each in enumerate(manifest.sources)
    ]
    write_manifest(replace(manifest, sources=sources), folder)


@pytest.mark.parametrize(
    ("mix", "changes", "message"),
    [
        (
            "first",
            {"share": ("1/2", "1/2"), "ramp_from": ("1/2", "1/2")},
            "In step 0 (first), books has 2 rows; its share is 4.00.",
        ),
        (
            "first",
            {"share": ("3/10", "7/10")},
            "By step 2 (first), books has 6 rows; its share is 7.20.",
        ),
        ("main", {"ramp_from": ("2/3", "1/3")}, "In step 7 (main), books has"),
        ("first", {"rows": (17, 47)}, "first has 16 rows of books, not 17."),
        (
            "main",
            {"cursor": (0, 0)},
            "main starts books at token 0, but the mixes before it stop at 224.",
        ),
    ],
)
def test_forged_shares_are_caught_by_the_recount(project, mix, changes, message):
    forge(project.out / mix, **changes)
    breaches = failed(verify(project))
    assert list(breaches) == ["shares"] and breaches["shares"][0].startswith(message)


def test_rows_relabelled_to_fit_forged_shares_do_not_join(project):
    folder = project.out / "first"
    forge(folder, share=("1/2", "1/2"), ramp_from=("1/2", "1/2"), rows=(32, 32))
    for path in folder.glob("*.sources"):
        np.resize(np.array([0, 1], "<u2"), path.stat().st_size // 2).tofile(path)
    mend_checksums(folder)
    breaches = failed(pipelines.verify(folder, workers=1))
    assert (
        list(breaches) == ["rows"] and "does not begin with the last token" in breaches["rows"][0]
    )


def test_right_counts_in_an_order_that_starves_a_rank_are_caught(project):
    np.memmap(project.out / "first/00001.sources", "<u2", "r+")[8:16].sort()
    mend_checksums(project.out / "first")
    assert failed(verify(project))["shares"][0].startswith("In step 4 (first), the rows are not")


@pytest.mark.parametrize(
    ("shard", "row", "place"), [(0, 3, "step 0, row 3"), (1, 1, "step 3, row 1")]
)
def test_a_row_that_does_not_go_on_from_the_last_is_named(project, shard, row, place):
    np.memmap(project.out / f"first/{shard:05d}.bin", "<u2", "r+")[row * 17] ^= 1
    mend_checksums(project.out / "first")
    (breach,) = failed(verify(project))["rows"]
    assert breach.startswith(f"The row of web at {place} does not begin")


# books has 2 rows of 16 a step: its stream leaves a task at 64, a shard at 96 and a mix at 224.
@pytest.mark.slow
@pytest.mark.parametrize("position", [3, 50, 63, 80, 95, 210])
def test_a_planted_leak_is_found_across_rows_shards_and_mixes(project, position):
    plant(project, "books", position, [0, *encode(QUESTION)])
    step, row = divmod((position + 1) // 16, 2)
    assert failed(verify(project)) == {
        "overlap": (
            f"The document of books that starts at step {step}, row {4 * row} holds item 0 of "
            "quiz (13-gram).",
        )
    }


def test_a_leak_in_the_unfinished_last_document_counts_but_half_a_word_does_not(project):
    end = len(streams_of(project.out / "main")["web"])
    for text, found in [(f"{SHORT} and so", True), (SHORT, False)]:
        # The last word might go on, as "sunrises".
        tokens = [0, *encode(text)[:-1]]
        plant(project, "web", end - len(tokens), [*tokens])
        plant(project, "web", end - 60, [0] * (60 - len(tokens)))
        assert ("overlap" in failed(verify(project))) == found


def test_a_planted_validation_document_is_found_and_so_is_a_leak_in_validation(project):
    path = project.out / "main/validation/00000.bin"
    held_out = np.fromfile(path, "<u2")
    plant(project, "books", 90, [0, *held_out[: np.argmax(held_out == 0) + 1]])
    np.append(held_out, encode(QUESTION)).tofile(path)
    mend_checksums(project.out / "main")
    assert failed(verify(project)) == {
        "validation": (
            "The document of books that starts at step 2, row 4 is a validation document.",
        ),
        "overlap": ("A validation document of web holds item 0 of quiz (13-gram).",),
    }


@pytest.mark.parametrize("is_older", [False, True])
def test_a_planted_near_copy_of_a_validation_document_is_found(project, is_older):
    folder = project.out / "main"
    held_out = max(decode(folder, np.fromfile(folder / "validation/00000.bin", "<u2")), key=len)
    if is_older:  # such a build has no tables of its validation documents
        manifest = read_manifest(folder)
        files = tuple(each for each in manifest.files if not each.name.startswith("validation/"))
        write_manifest(replace(manifest, files=files), folder)
        (folder / "validation/documents.parquet").unlink()
    assert ("from one's row" in printed(verify(project))) != is_older
    plant(project, "books", 90, [0, *encode(f"{held_out.title()}, too.\n")])
    assert failed(verify(project, skip="overlap")) == {
        "validation": (
            "The document of books that starts at step 2, row 4 is a near copy of a validation "
            "document.",
        )
    }


@pytest.mark.filterwarnings("ignore:.*share rows")
def test_a_held_out_row_that_another_source_serves_is_found(project, monkeypatch):
    rows = [{"text": f"english {n}", "de": f"deutsch {n}"} for n in range(5)]
    project.source("web", rows, validation_documents=1, max_epochs=999)
    project.tables["sources"]["books"] = {"files": "web/*", "text": "{de}", "max_epochs": 999}
    (project.folder / "web/001.jsonl").unlink()
    rejects = ValidationGate.rejects
    monkeypatch.setattr(
        ValidationGate, "rejects", lambda gate, t: rejects(gate, t) & (t.unit.source == "web")
    )
    project.run()
    (breach,) = set(failed(verify(project))["validation"])
    assert breach.endswith(" of books is trained on, though that row is held out for validation.")


def test_an_id_outside_the_vocabulary_is_found(project):
    plant(project, "web", 40, [60_000])
    assert "has the id 60,000" in failed(verify(project))["rows"][0]


def test_an_audit_only_source_may_leak_and_the_others_may_not(project):
    project.source("books", [QUESTION, *texts("books", 3)], max_epochs=99, audit_only=True)
    project.run()
    result = verify(project)
    assert result.ok and "in audit_only sources" in result.checks[-1].detail
    plant(project, "web", 10, [0, *encode(QUESTION)])
    assert len(failed(verify(project))["overlap"]) == 1


def test_min_coverage_spares_part_of_an_item_but_not_all_of_it(project):
    item = f"{QUESTION} {' '.join(texts('more', 1, (20, 20)))}"
    project.write("quiz.jsonl", [{"question": item}])
    project.tables["decontam"] = {"min_coverage": 0.5}
    project.source("books", [QUESTION, *texts("books", 3)], max_epochs=99)
    project.run()
    assert QUESTION in project.documents()["books"] and verify(project).ok
    plant(project, "web", 10, [0, *encode(item)])
    assert list(failed(verify(project))) == ["overlap"]


@pytest.mark.slow
@pytest.mark.parametrize("bos", [None, "<|endoftext|>"])
def test_a_python_tokenizer_is_used_once_it_is_trusted(project, bos):
    (project.folder / "by_byte.py").write_text(
        "class Bytes:\n"
        "    vocab_size = 256\n"
        "    def __init__(self, folder): pass\n"
        "    def token_to_id(self, token): return 0\n"
        "    def encode_batch(self, texts): return [list(each.encode()) for each in texts]\n"
        "    def decode(self, ids): return bytes(ids).decode(errors='replace')\n"
    )
    markers = {"eos": "<|endoftext|>"} | ({"bos": bos} if bos else {})
    project.tables["tokenizer"] = {"python": "by_byte:Bytes", **markers}
    project.run(trust_code=True)
    assert "--trust-code" in failed(verify(project))["overlap"][0]
    assert verify(project, trust_code=True).ok
    row = pipelines.inspect("main", step=0, out=project.out, trust_code=True).rows[0]
    assert row.documents[0].text.encode() == bytes(
        Feed(project.out / "main").batch(0).tokens[0].tolist()
    )
    plant(project, "web", 10, [0, 0, *QUESTION.encode(), 0, 0])
    assert list(failed(verify(project, trust_code=True))) == ["overlap"]


@pytest.mark.parametrize("copied", [["first", "main"], ["first", "main", ".origin"]])
def test_a_moved_folder_says_what_was_not_checked_until_it_is_given_the_recipe(
    project, tmp_path, copied
):
    project.run()  # so that the build no longer names the recipe that this one was copied from
    plant(project, "web", 10, [0, *encode(QUESTION)])
    moved = tmp_path / "far" / "away"
    for name in copied:
        shutil.copytree(project.out / name, moved / name)
    recipe = project.folder.rename(tmp_path / "elsewhere") / "sources.toml"
    result = pipelines.verify(moved / "main")
    assert result.ok and not result.complete
    assert [each.status for each in result.checks] == ["passed"] * 4 + ["skipped"]
    assert "NOT checked: overlap" in printed(result)
    assert list(failed(pipelines.verify("main", out=moved, recipe=recipe))) == ["overlap"]
    assert "holds item 0" in printed(pipelines.verify("main", out=moved, recipe=recipe))
    with pytest.raises(CleanmixError, match="There is no recipe"):
        pipelines.verify("main", out=moved, recipe=tmp_path / "nothing.toml")


def test_a_check_that_was_not_made_gives_status_3_unless_it_was_left_out(project, tmp_path):
    def status(folder, *more):
        return CliRunner().invoke(app, ["verify", *map(str, (folder, *more))]).exit_code

    moved = shutil.copytree(project.out / "first", tmp_path / "moved/first")
    assert (status(project.out / "first"), status(moved)) == (0, 3)
    assert status(moved, "--skip", "overlap") == status(moved, "--recipe", project.recipe) == 0
    with pytest.raises(CleanmixError, match="takes only overlap"):
        pipelines.verify(moved, skip="checksums")
    np.memmap(moved / "00000.bin", mode="r+")[5] ^= 1
    assert status(moved) == status(moved, "--skip", "overlap") == 1


@pytest.mark.parametrize("algorithm", [1, 3])
def test_an_older_build_that_fails_is_told_by_which_algorithm(project, algorithm):
    folder = project.out / "main"
    save_findings(replace(load_findings(folder), algorithm=algorithm), folder)
    mend_checksums(folder)
    assert "algorithm" not in printed(verify(project))
    plant(project, "web", 10, [0, *encode(QUESTION)])
    assert ("made under algorithm 1" in verify(project).checks[-1].detail) == (algorithm == 1)


def test_an_older_build_is_not_excused_for_an_eval_set_that_came_later(project):
    save_findings(replace(load_findings(project.out / "main"), algorithm=1), project.out / "main")
    mend_checksums(project.out / "main")
    result = verify(project, recipe=add_eval(project, long_document(project)))
    assert not result.ok and "algorithm" not in printed(result)


def test_an_eval_set_that_has_changed_fails_instead_of_passing_unseen(project):
    project.write("quiz.jsonl", [{"question": SHORT}])
    assert "quiz has changed" in failed(verify(project))["overlap"][0]


def test_a_batch_with_too_many_hits_is_scanned_in_parts(project, sizes):
    plant(project, "web", 10, [0, *encode(QUESTION)])
    whole = verify(project)
    sizes(_BATCH_HITS=1)
    assert verify(project) == whole and not whole.ok


def add_eval(project, question):
    project.write("later.jsonl", [{"question": question, "other": QUESTION}])
    project.tables["evals"]["later"] = {"files": "later.jsonl", "question": "{question}"}
    return project.recipe


def long_document(project):
    return max(project.documents()["books"], key=len)


@pytest.mark.slow
@pytest.mark.parametrize("has_origin", [True, False])
def test_an_eval_set_added_after_the_build_is_looked_for_too(project, has_origin):
    if not has_origin:
        shutil.rmtree(project.out / ".origin")
    clean = verify(project, recipe=add_eval(project, SHORT[::-1]))
    assert clean.ok and "added or changed later after the build" in clean.checks[-1].detail
    recipe = add_eval(project, long_document(project))
    assert "holds item 0 of later" in failed(verify(project, recipe=recipe))["overlap"][0]
    assert verify(project).ok != has_origin


@pytest.mark.slow
def test_so_is_a_set_that_was_audit_only_or_had_other_keys(project):
    add_eval(project, long_document(project))
    keys = project.tables["evals"]["later"]
    for then in ({"audit_only": True}, {"question": "{other}"}):
        project.tables["evals"]["later"] = keys | then
        project.run()
        assert verify(project).ok
        project.tables["evals"]["later"] = keys
        assert list(failed(verify(project, recipe=project.recipe))) == ["overlap"]


def test_so_is_the_first_set_of_a_recipe_that_dropped_nothing(project):
    project.tables |= {"evals": {}, "decontam": {"drop": []}}
    project.run()
    assert verify(project).ok
    del project.tables["decontam"]
    recipe = add_eval(project, long_document(project))
    assert "holds item 0 of later" in failed(verify(project, recipe=recipe))["overlap"][0]


def test_an_added_set_that_cannot_be_read_fails(project):
    project.tables["evals"]["later"] = {"files": "nowhere.jsonl", "question": "{question}"}
    assert "nowhere.jsonl" in failed(verify(project, recipe=project.recipe))["overlap"][0]


def test_a_mix_that_is_not_built_lists_those_that_are(project):
    with pytest.raises(CleanmixError, match="Did you mean 'main'"):
        pipelines.verify("mian", out=project.out)


@pytest.mark.slow
def test_two_workers_agree_with_one_and_the_command_exits_with_1(project):
    plant(project, "books", 80, [0, *encode(QUESTION)])
    assert verify(project, workers=2) == verify(project)
    command = [sys.executable, "-m", "pipelines", "verify", "main", "--json"]
    done = subprocess.run(command, cwd=project.folder, capture_output=True, text=True)
    assert done.returncode == 1 and json.loads(done.stdout)["ok"] is False

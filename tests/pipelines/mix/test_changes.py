"""A training goes on from a frozen mix into one that a changed recipe builds."""

import json
import re
import shlex
import shutil
import tomllib
from collections import Counter

import pytest

import pipelines
from pipelines import CleanmixError
from pipelines._mix.trace import read_trace
from shards import Feed
from support.chats import conversations, with_chats
from support.printing import printed
from support.projects import (
    QUESTION,
    TOKENIZER,
    Project,
    count_tokens,
    decode,
    documents_of,
    streams_of,
    texts,
)
from support.standin import TOKEN
from support.tokens import added

pytestmark = pytest.mark.filterwarnings("ignore::pipelines.CleanmixWarning")

LONG = (14, 20)  # words, enough for a 13-gram


def start(project, web=None, steps=10, after_step=6, **keys):
    """A frozen "stable", and "rest" in the recipe."""
    project.tables["batch"]["seq_len"] = 32
    web = texts("web", 60, LONG) if web is None else web
    project.source("web", web, **{"files": 3, "max_epochs": 9} | keys)
    project.source("math", texts("math", 40), max_epochs=9)
    project.mix("stable", steps, {"web": 3, "math": 1}, frozen=True)
    project.run("stable")
    project.mix("rest", 4, {"web": 3, "math": 1}, after="stable", after_step=after_step)
    return project


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return start(Project(tmp_path_factory.mktemp("changes")), validation_documents=3)


@pytest.fixture
def frozen(template, tmp_path):
    return template.copy_to(tmp_path / "own")


def add_eval(project, *questions):
    project.write("new.jsonl", [{"question": each} for each in questions or texts("none", 1, LONG)])
    project.tables["evals"]["new"] = {"files": "new.jsonl", "question": "{question}"}


def records(project, mix, source="web"):
    trace = read_trace(project.out / mix / "00000.documents.parquet").to_pylist()
    return [each for each in trace if each["source"] == source]


def branch(project, mix="rest", source="web"):
    """The trace of the steps before the branch, and of those after it."""
    shares = json.loads((project.out / mix / "manifest.json").read_text())["sources"]
    (cursor,) = (each["cursor"] for each in shares if each["name"] == source)
    before = [each for each in records(project, "stable", source) if each["start"] <= cursor]
    return before, [each for each in records(project, mix, source) if each["start"] > cursor]


def test_a_change_that_touches_no_document_gives_the_batches_of_an_unchanged_recipe(frozen):
    (_, plain), before = frozen.run("rest").mixes, frozen.files("stable")
    add_eval(frozen)
    history, rest = (result := frozen.run("rest")).mixes
    assert rest.build_id == plain.build_id and frozen.files("stable") == before
    assert history.frozen and not history.built and "frozen" in printed(result)
    assert "new" in frozen.findings("rest")["evals"].keys() - frozen.findings("stable")["evals"]
    assert not any(each.built for each in frozen.run("rest").mixes)


def test_the_advice_of_the_refusal_works(frozen):
    del frozen.tables["mixes"]["rest"]
    add_eval(frozen, documents_of(frozen.out / "stable")["web"][-1])
    with pytest.raises(CleanmixError, match=r"stable is frozen.*evals\.new is new") as refusal:
        frozen.run("stable")
    advice = tomllib.loads(str(refusal.value).partition("instead:\n")[2])
    frozen.tables["mixes"] |= advice["mixes"]
    frozen.run("after_stable")
    assert pipelines.verify("after_stable", out=frozen.out).ok


@pytest.mark.slow
def test_every_command_tells_what_the_earlier_steps_held(frozen):
    served = documents_of(frozen.out / "stable")["web"]
    add_eval(frozen, served[3], served[-1])  # before the branch, and after it
    frozen.tables["sources"]["web"]["prepare"] = [{"use": "reject", "pattern": "^web 1 "}]
    plan = frozen.plan("rest")
    assert [each.name for each in plan.mixes] == ["rest"] and "stable" in printed(plan)
    frozen.run("rest")
    assert served[-1] not in documents_of(frozen.out / "rest")["web"]

    start_of = records(frozen, "stable")[3]["start"]
    (held,) = (each for each in frozen.findings("rest")["held"] if each["leak"])
    assert (held["eval"], held["item"], held["step"]) == ("new", 0, start_of // (6 * 32))
    report = pipelines.report(out=frozen.out)
    assert (report.evals["new"].left, report.not_checked) == (1, ())
    failed = [each for each in pipelines.verify("rest", out=frozen.out).checks if each.breaches]
    assert [each.name for each in failed] == ["overlap"]
    assert f"step {held['step']}, " in failed[0].breaches[0] and "item 0 of new" in str(failed)

    card = pipelines.card("rest", out=frozen.out).markdown
    early, late = re.findall(r"\*\*Steps (.*?)(?=\*\*Steps|The tokenizer)", card, re.S)
    assert early.startswith("0 to 5") and "`new`" not in early and "reject" not in early
    assert late.startswith("6 to 9") and "`new`" in late and 'pattern="^web 1 "' in late
    assert f"hold 1 item of `new`, through `web`, at step {held['step']}." in card

    options = {"out": frozen.out, "dry_run": True}
    assert "Keep the repository private" in str(
        pipelines.push("rest", "me/mix", **options).warnings
    )
    with pytest.raises(CleanmixError, match="holds item 0 of new"):
        pipelines.push("rest", "me/mix", public=True, **options)


@pytest.mark.slow
def test_a_new_rule_applies_from_the_branch_on(project):
    near_miss = " ".join(QUESTION.split()[:11])
    start(
        project,
        [f"{each} {near_miss}" if n % 3 else each for n, each in enumerate(texts("web", 60))],
    )
    project.tables["decontam"] = {"drop": ["10-gram"]}
    project.run("rest")
    assert not any(
        near_miss in text
        for text in decode(
            project.out / "rest", streams_of(project.out / "rest")["web"][36 * 32 + 2 :]
        )
    )
    (held,) = project.findings("rest")["held"]
    assert (held["item"], held["step"], held["leak"]) == (0, 0, True)


@pytest.mark.slow
def test_a_public_push_is_refused_for_an_item_past_the_branch_too(frozen):
    add_eval(frozen, documents_of(frozen.out / "stable")["web"][-1])
    frozen.run("rest")
    assert pipelines.verify("rest", out=frozen.out).ok
    with pytest.raises(CleanmixError, match=r"holds item 0 of new at step [6-9]"):
        pipelines.push("rest", "me/mix", public=True, out=frozen.out, dry_run=True)


@pytest.mark.slow
def test_a_public_push_is_refused_for_an_item_in_a_kept_validation_document(frozen):
    ids = Feed(frozen.out / "stable").validation_documents()["web"][0]
    add_eval(frozen, decode(frozen.out / "stable", ids)[0])
    frozen.run("rest")
    assert not any(each["leak"] for each in frozen.findings("rest").get("held", ()))
    with pytest.raises(CleanmixError, match="holds item 0 of new in a validation document"):
        pipelines.push("rest", "me/mix", public=True, out=frozen.out, dry_run=True)


@pytest.mark.slow
def test_the_card_names_an_audit_only_source_that_was_given_up(project):
    start(project, [f"{QUESTION} {each}" for each in texts("web", 60)], audit_only=True)
    del project.tables["sources"]["web"]
    project.tables["mixes"]["rest"]["shares"] = {"math": 1}
    project.run("rest")
    card = pipelines.card("rest", out=project.out).markdown
    assert re.search(r"Steps 0 to 5.*Nothing was dropped from `web`, being `audit_only`", card)
    assert "**Not decontaminated.** `web` was audit_only in the earlier steps" in card
    report = printed(pipelines.report(out=project.out))
    assert report.startswith("Not decontaminated. web was audit_only in the earlier steps")


@pytest.mark.slow
def test_joined_rows_finish_the_long_document_that_packed_rows_began(project):
    project.source("books", texts("book", 3, (200, 201)), pack=True)
    project.mix("stable", 1, {"books": 1}, rows=2, seq_len=32, frozen=True)
    project.run("stable")
    project.tables["sources"]["books"]["pack"] = False
    project.mix("rest", 1, {"books": 1}, rows=2, seq_len=32, after="stable")
    project.run("rest")
    begun, goes_on = (records(project, mix, "books")[0] for mix in ("stable", "rest"))
    assert (goes_on["row"], goes_on["start"]) == (begun["row"], 0)
    before, after = (batch.tokens for batch in Feed(project.out / "rest"))
    assert before[-1, -1] == after[0, 0] and pipelines.verify("rest", out=project.out).ok


@pytest.mark.slow
@pytest.mark.parametrize("packs_again", [False, True])
def test_turning_pack_off_finishes_every_document_also_past_another_change(project, packs_again):
    # All end alike, so that their rests are equal, which must not count as duplicates.
    books = project.source("books", [f"{n:02} " + "7" * 14 for n in range(30)], pack=True)
    project.tables["dedup"] = [{"sources": ["books"], "rule": "exact"}]
    project.mix("stable", 5, {"books": 1}, rows=1, seq_len=16, frozen=True)
    project.run("stable")
    project.tables["sources"]["books"]["pack"] = False
    project.mix("joined", 1, {"books": 1}, rows=1, seq_len=4, after="stable", frozen=True)
    project.run("joined")
    project.tables["sources"]["books"]["pack"], project.tables["seed"] = packs_again, 1
    project.tables["sources"]["books"]["max_epochs"] = 3
    project.mix("rest", 1, {"books": 1}, rows=40, seq_len=16, after="joined")
    project.run("rest")
    assert sum(bool(each.get("offset")) for each in records(project, "joined", "books")) > 1

    served, length = {row: set() for row in range(30)}, count_tokens(books[:1])
    for step in range(7):
        for row in pipelines.inspect("rest", step=step, out=project.out).rows:
            for each in (each for each in row.documents if not each.epoch):
                own = range(each.offset + 1, each.offset + each.stop - each.start)
                assert not served[each.row] & {*own}
                served[each.row] |= {*own}
    assert all(own == {*range(1, length)} for own in served.values())
    assert pipelines.verify("rest", out=project.out).ok


@pytest.mark.slow
def test_the_chat_template_outlasts_the_last_source_of_conversations(project):
    with_chats(project, conversations(30), steps=2)
    project.tables["mixes"]["main"]["frozen"] = True
    project.run()
    project.source("web", texts("web", 90))
    del project.tables["sources"]["chat"]
    project.mix("rest", 1, {"web": 1}, after="main")
    project.run("rest")
    before, after = (project.files(mix)["tokenizer_config.json"] for mix in ("main", "rest"))
    assert b"chat_template" in before and after == before


@pytest.mark.filterwarnings("ignore:.*no `license`")
@pytest.mark.slow
def test_a_bad_source_can_go_with_its_files_and_still_counts(frozen):
    add_eval(frozen, documents_of(frozen.out / "stable")["web"][0])
    validation = Feed(frozen.out / "stable").validation()["web"].tokens
    shutil.rmtree(frozen.folder / "web")
    del frozen.tables["sources"]["web"]
    with pytest.raises(CleanmixError, match=r"mixes\.rest\.shares: there is no source 'web'"):
        frozen.run("rest")
    frozen.tables["mixes"]["rest"]["shares"] = {"math": 1}
    frozen.plan("rest")
    frozen.run("rest")
    assert (Feed(frozen.out / "rest").validation()["web"].tokens == validation).all()
    assert pipelines.report(out=frozen.out).evals["new"].left == 1
    card = pipelines.card("rest", out=frozen.out)
    assert {each.name: each.tokens for each in card.sources} == {"web": 36 * 32, "math": 44 * 32}
    assert pipelines.push("rest", "me/mix", out=frozen.out, dry_run=True).mixes == (
        "stable",
        "rest",
    )
    pipelines.export("rest", format="megatron", to=frozen.folder / "export", out=frozen.out)
    options = {"recipe": frozen.recipe, "out": frozen.out, "workers": 1, "bytes": 900}
    sample = pipelines.sample("rest", to=frozen.folder / "sample.jsonl", **options)
    trained = pipelines.tokenizer("rest", vocab_size=260, to=frozen.folder / "tok", **options)
    assert [each.name for each in sample.sources + trained.sources] == ["math", "math"]
    with pytest.raises(CleanmixError, match=r"stable is frozen.*sources\.web is gone"):
        frozen.run("stable")


@pytest.mark.slow
def test_the_frozen_build_counts_and_not_its_table_in_the_recipe(frozen):
    frozen.mix("stable", 3, {"math": 1}, frozen=True)
    frozen.mix("rest", 4, {"math": 1}, after="stable", ramp_steps=4)
    frozen.run("rest")
    stable, rest = pipelines.card("rest", out=frozen.out).phases
    assert (stable.steps, rest.ramp_from) == (10, {"web": 0.75, "math": 0.25})


@pytest.mark.slow
def test_the_document_that_the_branch_cuts_ends_there_if_it_is_removed(frozen):
    frozen.run("rest")
    cut, stream = branch(frozen)[0][-1], streams_of(frozen.out / "rest")["web"]
    assert cut["stop"] > 36 * 32 + 2 and records(frozen, "rest")[0] == cut
    text = texts("web", 60, LONG)[int(cut["file"][4:7]) * 20 + cut["row"]]
    frozen.tables["sources"]["web"]["prepare"] = [{"use": "reject", "pattern": text}]
    frozen.run("rest")
    now, rest = streams_of(frozen.out / "rest")["web"], stream[cut["stop"] :]
    assert now[36 * 32 + 1] == Feed(frozen.out / "rest").eos
    assert (now[36 * 32 + 2 :][: len(rest)] == rest).all()
    assert pipelines.verify("rest", out=frozen.out).ok


@pytest.mark.parametrize("chars", [40, 30])
@pytest.mark.slow
def test_a_split_row_goes_on_by_its_pieces_unless_those_have_changed(project, chars):
    start(project, prepare=[{"use": "split", "chars": 40}])
    steps = [{"use": "reject", "pattern": "^web 7 "}, {"use": "split", "chars": chars}]
    project.tables["sources"]["web"]["prepare"] = steps
    project.tables["mixes"]["rest"]["steps"] = 40
    project.run("rest")

    def pieces(trace):
        first = (each for each in trace if not each["epoch"])
        return {(e["file"], e["row"], e["piece"], e["stop"] - e["start"]) for e in first}

    before, after = map(pieces, branch(project))
    begun, kept = {each[:2] for each in before}, project.findings("rest")["sources"]["web"]["kept"]
    if chars == 40:
        assert not before & after and begun & {each[:2] for each in after}
        assert sum(each[:2] != ("web/000.jsonl", 7) for each in before | after) == kept
    else:
        assert len(begun & {each[:2] for each in after}) <= 2  # a piece may keep its length
        assert len(begun | {each[:2] for each in after} | {("web/000.jsonl", 7)}) == 60


@pytest.mark.slow
def test_a_new_group_keeps_out_the_copies_of_what_was_served_by_any_member(project):
    start(project)
    served = documents_of(project.out / "stable")["web"][:5]
    project.source("better", [*served, *texts("better", 30)], max_epochs=9)
    project.tables["dedup"] = [{"sources": ["better", "web"], "rule": "exact"}]
    project.mix("rest", 12, {"better": 1}, after="stable", after_step=6)
    project.run("rest")
    assert set(documents_of(project.out / "rest")["better"]) == set(texts("better", 30))
    assert pipelines.verify("rest", out=project.out).ok


@pytest.mark.slow
def test_epochs_count_across_the_change_by_the_documents_that_are_left(project):
    start(project, steps=9, after_step=9, max_epochs=1)
    (project.folder / "web/000.jsonl").unlink()
    left = texts("web", 60, LONG)[20:]
    project.mix("rest", 1, {"web": 1}, after="stable")
    web = project.run("rest").mixes[1].sources[0]
    used = count_tokens(
        [each for each in documents_of(project.out / "rest")["web"] if each in left]
    )
    assert web.epochs == pytest.approx(used / count_tokens(left), abs=0.04)
    assert project.plan("rest").sources[0].epochs == pytest.approx(web.epochs, abs=0.04)
    project.tables["mixes"]["rest"]["steps"] = 20
    with pytest.raises(CleanmixError, match="and max_epochs is 1") as refusal:
        project.run("rest")
    needed = float(re.search(r"max_epochs = ([\d.]+)", str(refusal.value))[1])
    project.tables["sources"]["web"]["max_epochs"] = needed
    assert needed - 0.01 < project.run("rest").mixes[1].sources[0].epochs <= needed


@pytest.mark.slow
def test_fitted_shares_allow_for_what_was_served(project):
    start(project, steps=9, after_step=9, max_epochs=1)
    (project.folder / "web/000.jsonl").unlink()
    project.tables["mixes"]["rest"]["steps"] = 20
    shares = project.plan("rest", fit=True, workers=1).shares
    project.tables["mixes"]["rest"]["shares"] = shares
    assert 0.9 < project.run("rest").mixes[1].sources[1].epochs <= 1


@pytest.mark.slow
def test_new_validation_documents_were_never_trained_on_not_even_as_copies(project):
    start(
        project,
        [*(web := texts("web", 30, LONG)), *web[::2], *(f"{each} too" for each in web[1::2])],
        steps=7,
        after_step=7,
    )
    project.tables["sources"]["web"]["validation_documents"] = 5
    project.run("rest")
    assert len(Feed(project.out / "rest").validation_documents()["web"]) == 5
    assert pipelines.verify("rest", out=project.out).ok


@pytest.mark.slow
def test_validation_rows_stay_out_under_another_template(frozen):
    frozen.tables["sources"]["web"] |= {"validation_documents": 0, "text": "{text} {text} again"}
    frozen.tables["mixes"]["rest"]["steps"] = 80
    frozen.run("rest")
    rows = {(each["file"], each["row"]) for each in records(frozen, "rest")}
    assert len(rows) == 57 and pipelines.verify("rest", out=frozen.out).ok
    assert (
        frozen.files("rest")["validation/00000.bin"]
        == frozen.files("stable")["validation/00000.bin"]
    )


def rename_source(project):
    sources = project.tables["sources"]
    sources["crawl"] = sources.pop("web")
    project.tables["mixes"]["rest"]["shares"] = {"crawl": 1}


def save_anew(project):
    (project.folder / "web/001.jsonl").unlink()
    project.write("web/saved.jsonl", [{"id": 1, "text": e} for e in texts("web", 40, LONG)[20:]])


def other_tokenizer(project):
    tables = json.loads(TOKENIZER.read_text())
    vocab = tables["model"]["vocab"]
    vocab["a"], vocab["b"] = vocab["b"], vocab["a"]
    (project.folder / "tokenizer.json").write_text(json.dumps(tables))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda p: p.write("web/001.jsonl", texts("web", 41, LONG)[20:]), "001.jsonl has changed"),
        (
            lambda p: p.tables["sources"]["web"].update(format="txt", text="{line}"),
            "is cut into rows in another way",
        ),
        (rename_source, "as the source web. Under the new name crawl"),
        (
            lambda p: (p.folder / "web/001.jsonl").rename(p.folder / "web/moved.jsonl"),
            "moved.jsonl has the bytes that stable served as web/001.jsonl",
        ),
        (save_anew, "saved.jsonl has the documents that stable served as web/001.jsonl"),
        (other_tokenizer, 'another tokenizer.*path = "out/stable"'),
    ],
)
@pytest.mark.slow
def test_what_would_lose_track_of_served_documents_is_refused(frozen, change, said):
    change(frozen)
    with pytest.raises(CleanmixError, match=said):
        frozen.run("rest")
    assert not (frozen.out / "rest").exists()
    if " has the " not in said:
        assert re.search(said, str(frozen.plan("rest").warnings))
    if "001" in said:
        frozen.tables["sources"]["web"]["files"] = ["web/000.jsonl", "web/002.jsonl"]
        frozen.run("rest")
    if "tokenizer" in said:
        frozen.tables["tokenizer"]["path"] = "out/stable"
        frozen.run("rest")


@pytest.mark.slow
def test_a_tokenizer_may_gain_tokens(frozen):
    tables = json.loads(TOKENIZER.read_text())
    tables["added_tokens"].append(
        added(Feed(frozen.out / "stable").vocab_size, "<x>", special=True)
    )
    (frozen.folder / "tokenizer.json").write_text(json.dumps(tables))
    frozen.run("rest")
    assert Feed(frozen.out / "rest").vocab_size == Feed(frozen.out / "stable").vocab_size + 1


@pytest.mark.slow
def test_a_generator_goes_on_without_a_repeat(project):
    project.tables["sources"]["sums"] = {"generator": "arithmetic"}
    project.mix("stable", 6, {"sums": 1}, frozen=True)
    project.mix("rest", 6, {"sums": 1}, after="stable", after_step=4)
    plain = project.run("rest").mixes[1].build_id
    add_eval(project)
    assert project.run("rest").mixes[1].build_id == plain


@pytest.mark.slow
def test_parts_that_share_a_file_are_told_apart_when_one_goes(project):
    parts = [{"files": "web/*.jsonl", "text": text} for text in ("A {text}", "B {text}")]
    project.source("web", texts("web", 30))
    project.tables["sources"]["web"] = {"parts": parts, "max_epochs": 9}
    project.mix("stable", 10, {"web": 1}, frozen=True)
    project.run("stable")
    del parts[0]
    project.mix("rest", 20, {"web": 1}, after="stable")
    project.run("rest")
    before, after = branch(project)
    rows = [e["row"] for e in before if e["part"]] + [e["row"] for e in after if not e["epoch"]]
    assert Counter(rows) == Counter(range(30))


@pytest.mark.slow
def test_the_lock_has_the_build_id_and_a_lost_build_must_be_brought(frozen):
    lock = tomllib.loads((frozen.folder / "sources.lock").read_text())["recipes"]["sources.toml"]
    assert lock["frozen"] == {"stable": Feed(frozen.out / "stable").state_dict()["build_id"]}
    elsewhere = frozen.folder / "elsewhere"
    frozen.run("rest", out=elsewhere)  # the recipe still gives it
    shutil.rmtree(elsewhere)
    frozen.tables["seed"] = 1
    with pytest.raises(CleanmixError, match="Bring the folder stable"):
        frozen.run("rest", out=elsewhere)
    shutil.copytree(frozen.out / "stable", elsewhere / "stable")
    assert (
        frozen.run("rest", out=elsewhere).mixes[1].build_id == frozen.run("rest").mixes[1].build_id
    )


@pytest.mark.slow
def test_a_sweep_can_come_after_a_change(frozen):
    frozen.tables["sources"]["web"]["prepare"] = [{"use": "reject", "pattern": "^web 1"}]
    sweep = {"like": "rest", "runs": 2, "steps": 2, "after": "stable", "after_step": 6}
    frozen.tables["sweeps"] = {"search": sweep}
    frozen.run("search")
    before, after = branch(frozen, "search")
    assert not {(e["file"], e["row"]) for e in before} & {(e["file"], e["row"]) for e in after}
    assert len(Feed(frozen.out / "search/run-01")) == 8


@pytest.mark.slow
def test_a_moved_pin_and_a_rebuild_from_what_push_sends(project, hub, tmp_path, monkeypatch):
    def jsonl(key, rows):
        return "".join(json.dumps({key: each}) + "\n" for each in rows)

    files = {f"{name}.jsonl": jsonl("text", texts(name, 30)) for name in "abc"}
    hub.add("acme/web", {name: files[name] for name in ("a.jsonl", "b.jsonl")})
    hub.add("acme/quiz", {"test.jsonl": jsonl("question", texts("quiz", 2, LONG))})
    project.tables["sources"]["web"] = {"repo": "acme/web", "files": "*.jsonl", "max_epochs": 9}
    project.tables["evals"]["quiz"] |= {"repo": "acme/quiz", "files": "test.jsonl"}
    project.mix("stable", 10, {"web": 1}, frozen=True)
    options = {"recipe": project.recipe, "out": project.out}
    pipelines.tokenizer("stable", vocab_size=280, to=project.folder / "tok", workers=1, **options)
    project.tables["tokenizer"]["path"] = "tok"
    project.run("stable")
    project.mix("rest", 30, {"web": 1}, after="stable", after_step=5)

    hub.add("acme/web", files | {"a.jsonl": files["c.jsonl"][:-1]})
    pipelines.lock(update=True, recipe=project.recipe, out=project.out)
    with pytest.raises(CleanmixError, match=r'a\.jsonl has changed.*set revision = "[0-9a-f]{40}"'):
        project.run("rest")
    hub.add("acme/web", files)
    pipelines.lock(update=True, **options)
    project.run("rest")
    before, after = branch(project)
    first_epoch = [(each["file"], each["row"]) for each in before + after if not each["epoch"]]
    assert len(first_epoch) == len(set(first_epoch)) == 90

    monkeypatch.setenv("HF_TOKEN", TOKEN)
    pipelines.push("rest", "me/mix", out=project.out)
    for name, content in hub.repos["dataset", "me/mix"].files().items():
        if not name.endswith(".bin"):
            (tmp_path / "copy" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "copy" / name).write_bytes(content)
    monkeypatch.chdir(tmp_path / "copy")
    card = (tmp_path / "copy/README.md").read_text()
    assert "which `datatrove tokenizer` trained on" in card and "`web` 100%" in card
    for _, _, mix, _, recipe, _ in map(shlex.split, re.findall("^datatrove run .*", card, re.M)):
        pipelines.run(mix, recipe=recipe, locked=True, workers=1)
    assert Feed("out/rest").state_dict() == Feed(project.out / "rest").state_dict()
    shutil.rmtree("out/rest")
    pipelines.run("rest", locked=True, workers=1)  # the recipe at the top finds its tokenizer
    assert Feed("out/rest").state_dict() == Feed(project.out / "rest").state_dict()

import csv
import json
import resource
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipelines
from pipelines import CleanmixError
from pipelines._stages.tokens.encoder import open_json
from pipelines._stages.tokens.memory import within_memory
from support.chats import TEMPLATES, conversations, unmarked, with_chats
from support.packing import rows_of
from support.projects import QUESTION, Project, texts

CALL = {"type": "function", "function": {"name": "look_up", "arguments": {"q": "tides"}}}
OPENING = "<|im_start|>system\nYou are a small model.<|im_end|>\n"


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.quiz, project.tables["decontam"] = project.tables.pop("evals"), {"drop": []}
    return project


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def chats(count=8):
    return [[user(f"ask {n}"), assistant(f"say {n}")] for n in range(count)]


def served(project):
    """The different conversations that a new run serves, with what is trained on in «»."""
    project.run()
    decode, found = open_json(project.folder / "tokenizer.json", 0, None).decode, set()
    for ids, trained in (each for row in rows_of(project.out / "main", "chat") for each in row):
        text, start = "", 0
        for stop in range(1, len(ids) + 1):
            if stop == len(ids) or trained[stop] != trained[start]:
                text += ("«{}»" if trained[start] else "{}").format(decode(ids[start:stop]))
                start = stop
        found.add(text)
    return found


def refusal(project):
    with pytest.raises(CleanmixError) as refused:
        project.run()
    return str(refused.value)


def source_of(project):
    return project.findings()["sources"]["chat"]


@pytest.mark.parametrize("style", ["gemma", "mistral", "thinking"])
def test_a_template_needs_no_generation_tags_to_give_the_same_masks(project, style):
    with_chats(project, conversations(60), TEMPLATES[style], steps=8)
    marked = served(project)
    with_chats(project, conversations(60), unmarked(TEMPLATES[style]), steps=8)
    assert served(project) == marked
    assert len(marked) > 50  # a few are too long for a row


@pytest.mark.parametrize("eos", ["<|endoftext|>", "<|im_end|>"])
def test_a_conversation_is_the_templates_text_with_no_marker_added(project, eos):
    turns = [user("a <|im_end|> b"), assistant("c <|endoftext|>"), user("d"), assistant("")]
    with_chats(project, [turns], unmarked(TEMPLATES["chatml"]))
    project.tables["tokenizer"] |= {"eos": eos, "bos": "<s>"}
    assert served(project) == {
        f"{OPENING}<|im_start|>user\na <|im_end|> b<|im_end|>\n"
        "<|im_start|>assistant\n«c <|endoftext|><|im_end|>»\n"
        "<|im_start|>user\nd<|im_end|>\n<|im_start|>assistant\n«<|im_end|>»\n"
    }
    ids = rows_of(project.out / "main", "chat")[0][0][0]
    end = open_json(project.folder / "tokenizer.json", "<|im_end|>", None).eos
    assert (ids.count(end), ids.count(0)) == (5, 0)  # those inside the turns stayed text


def test_train_on_names_the_roles_and_filters_conversations_without_them(project):
    rows = [[user("a"), assistant("b")], [user(" "), assistant("c")]]
    with_chats(project, rows, "llama", train_on="user")
    assert served(project) == {
        "<s><|header|>user<|/header|>\n\n«a<|eot|>»<|header|>assistant<|/header|>\n\nb<|eot|>"
    }
    assert source_of(project)["filtered_by"] == {"train_on": 1}


@pytest.mark.parametrize("template", [TEMPLATES["gemma"], unmarked(TEMPLATES["gemma"])])
def test_a_turn_of_weight_0_is_served_and_not_trained_on(project, template):
    def chat(*weights):
        return [turn for each in weights for turn in (user("a"), assistant("b", weight=each))]

    with_chats(project, [chat(0, 1), chat(None, 0), chat(0, 0)], template)
    asked = "<turn>user\na</turn>\n<turn>model\n"
    assert served(project) == {
        f"<s>{asked}b</turn>\n{asked}«b</turn>»\n",
        f"<s>{asked}«b</turn>»\n{asked}b</turn>\n",
    }
    assert source_of(project)["filtered_by"] == {"train_on": 1}


def test_other_trainers_ways_to_say_weight_0_mean_the_same(project):
    ways = {"train": False, "training": False, "loss": False, "masked": True}
    turns, wanted = [], "<s>"
    for key, flag in ways.items():
        for value in (flag, int(flag), str(flag), not flag):
            turns += [user("a"), assistant("b", **{key: value})]
            wanted += "[INST]a[/INST]" + ("«b</s>»" if value is (not flag) else "b</s>")
    assert served(with_chats(project, [turns], "mistral")) == {wanted}


@pytest.mark.parametrize(
    ("role", "marks", "wanted"),
    [
        ("assistant", [{"train": True}, {}], "« a END»### Assistant:« b END»"),
        ("assistant", [{"weight": 1}, {"train": "false"}], "« a END»### Assistant: b END"),
        ("user", [{}, {"weight": 1}], "« a END»### Assistant: b END"),  # which is OpenAI's default
    ],
)
def test_a_turns_own_mark_outranks_train_on(project, role, marks, wanted):
    with_chats(project, [[user("a") | marks[0], assistant("b") | marks[1]]], "plain", train_on=role)
    assert served(project) == {f"### User:{wanted}"}


def test_a_system_prompt_beside_the_turns_is_served_once(project):
    turns, system = [user("a"), assistant("b")], {"role": "system", "content": "Rhyme."}
    rows = [{"messages": each, "rules": "Rhyme."} for each in (turns, [system, *turns])]
    with_chats(project, [*rows, turns], "plain", system="rules")
    said = "### User: a END### Assistant:« b END»"
    assert served(project) == {said, f"### System: Rhyme. END{said}"}


def test_a_result_that_the_template_puts_inside_a_trained_turn_is_not_trained_on(project):
    """As Gemma 4's does: a turn's calls, then their results, and then its text."""
    template = (
        "{% for m in messages if m.role != 'tool' %}<turn>{{ m.role }}:"
        "{% for call in m.tool_calls %}{{ call.function | tojson }}[CALLS]{% endfor %}"
        "{% for r in messages if m.tool_calls and r.role == 'tool' %}{{ r.content }};{% endfor %}"
        "{{ m.content }}</turn>{% endfor %}"
    )
    turns = [user("a"), assistant("b", tool_calls=[CALL]), {"role": "tool", "content": "high"}]
    assert served(with_chats(project, [turns], template)) == {
        f"<turn>user:a</turn><turn>assistant:«{json.dumps(CALL['function'])}[CALLS]»high;«b</turn>»"
    }


def test_an_end_that_the_template_marks_apart_goes_with_the_last_turns_weight(project):
    template = TEMPLATES["plain"] + "{% generation %}</s>{% endgeneration %}"
    with_chats(
        project, [[user("a"), assistant("b"), user("c"), assistant("d", weight=0)]], template
    )
    first, second = "### User: a END### Assistant:« b END»", "### User: c END### Assistant: d END"
    assert served(project) == {f"{first}{second}</s>"}


def test_every_shape_of_turn_in_every_format_gives_the_same_conversation(project):
    parts = [{"type": "text", "text": "a "}, {"type": "text", "text": "b"}]
    sharegpt = [{"from": "human", "value": "a b"}, {"from": "GPT", "value": "7"}]
    shapes = [[user("a b"), assistant("7")], [user(parts), assistant(7)], sharegpt]
    shapes.append([{"role": "User", "content": "a b"}, assistant("7", tool_calls=[], name=None)])
    with_chats(project, [*shapes, json.dumps(sharegpt), [], None], "gemma")
    pq.write_table(pa.table({"messages": [sharegpt]}), project.folder / "chat/b.parquet")
    with (project.folder / "chat/c.csv").open("w", encoding="utf-8-sig") as file:
        csv.writer(file).writerows([["id", "messages"], [1, json.dumps(shapes[1])]])
    project.tables["sources"]["chat"]["files"] = "chat/*"
    with pytest.warns(pipelines.CleanmixWarning, match="repeat another"):
        assert served(project) == {"<s><turn>user\na b</turn>\n<turn>model\n«7</turn>»\n"}
    assert (source_of(project)["documents"], source_of(project)["empty"]) == (7, 2)


def test_a_lost_tool_call_is_refused_and_the_advice_renders_it(project):
    turns = [user("a"), assistant(None, tool_calls=[CALL]), {"role": "tool", "content": "high"}]
    turns.append(assistant("b", reasoning_content="hm"))
    row = {"messages": turns, "offered": json.dumps([{"name": "look_up"}])}
    with_chats(project, [row], unmarked(TEMPLATES["chatml"]))
    said = refusal(project)
    assert "chat/000.jsonl, row 0" in said
    assert "tool calls" in said
    project.tables["tokenizer"]["chat_template"] = json.loads(said.rpartition(" = ")[2])
    project.tables["sources"]["chat"]["tools"] = "offered"
    assert served(project) == {
        '<|im_start|>system\n<tools>\n[{"name": "look_up"}]\n</tools><|im_end|>\n'
        "<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\n«<tool_call>\n"
        '{"name": "look_up", "arguments": {"q": "tides"}}\n</tool_call><|im_end|>»\n'
        "<|im_start|>tool\nhigh<|im_end|>\n"
        "<|im_start|>assistant\n«<think>\nhm\n</think>\n\nb<|im_end|>»\n"
    }


@pytest.mark.parametrize("result", [{"text": "high", "metres": 3}, ["low", "high"], {"metres": 3}])
def test_a_tools_result_may_be_json(project, result):
    turns = [user("a"), assistant("b", tool_calls="[]"), {"role": "tool", "content": result}]
    with_chats(project, [[*turns, assistant("c", reasoning_content="", reasoning="hm")]])
    project.tables["tokenizer"]["chat_template"] = "chatml"
    assert served(project) == {
        "<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\n«b<|im_end|>»\n"
        f"<|im_start|>tool\n{json.dumps(result)}<|im_end|>\n"
        "<|im_start|>assistant\n«<think>\nhm\n</think>\n\nc<|im_end|>»\n"
    }


def test_a_template_gets_every_token_that_the_tokenizer_names(project):
    template = "{{ bos_token }}{% for m in messages %}{{ m.content + eot_token }}{% endfor %}"
    with_chats(project, chats(1))
    config = {"chat_template": template, "extra_special_tokens": {"eot_token": "<|eot|>"}}
    (project.folder / "tokenizer_config.json").write_text(json.dumps(config))
    (project.folder / "special_tokens_map.json").write_text('{"bos_token": {"content": "<s>"}}')
    assert served(project) == {"<s>ask 0<|eot|>«say 0<|eot|>»"}


def test_a_template_may_use_the_token_for_unknown_text(project):
    with_chats(project, chats(1), "llama")
    tables = json.loads((path := project.folder / "tokenizer.json").read_text())
    tables["model"]["vocab"] |= {each["content"]: each["id"] for each in tables["added_tokens"]}
    tables["model"]["unk_token"] = "<|eot|>"
    path.write_text(json.dumps(tables))
    project.run()
    ids, trained = rows_of(project.out / "main", "chat")[0][0]
    assert ids[-1] == tables["model"]["vocab"]["<|eot|>"] and trained[-1]


def test_the_nulls_that_parquet_adds_to_a_calls_arguments_are_not_rendered(project):
    other = {"function": {"name": "add", "arguments": {"n": 1}}}
    rows = [[user("a"), assistant(None, tool_calls=[call])] for call in (CALL, other)]
    with_chats(project, rows)
    project.tables["tokenizer"]["chat_template"] = "chatml"
    from_json = served(project)
    pq.write_table(pa.table({"messages": rows}), project.folder / "a.parquet")
    project.tables["sources"]["chat"]["files"] = "a.parquet"
    assert served(project) == from_json


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ([user([{"type": "image", "url": "a.png"}]), assistant("b")], "of the type 'image'"),
        ([user([{"type": "image", "text": ""}]), assistant("b")], "of the type 'image'"),
        ([{"speaker": "me", "text": "a"}], r"messages\[0\] has no `role` or `from`.*speaker"),
        ([user("a"), {"role": "assistant", "text": "b"}], r"messages\[1\] has no `content`"),
        ([user("a"), assistant(None, tool_calls=[7])], "has a tool call that is not"),
        ([user("a"), assistant("\ud800")], "lone surrogate"),
        (["a", "b"], "is no turn"),
        ("hello", "is text, not a list"),
        ([user("a"), user("b"), assistant("c")], "fails: Roles must alternate"),
        ([user("a"), assistant("b", tool_calls=[CALL])], r"lose the tool call of turn 1"),
        ([user("a"), assistant("b", reasoning="c")], r"lose the reasoning of turn 1"),
    ],
)
def test_a_row_that_would_lose_something_is_refused_unless_it_may_be_skipped(project, row, cause):
    with_chats(project, [*chats(3), row], "gemma")
    with pytest.raises(CleanmixError, match=f'row 3.*{cause}.*bad_rows = "skip"'):
        project.run()
    project.tables["sources"]["chat"]["bad_rows"] = "skip"
    assert len(served(project)) == 3
    counts = source_of(project)
    assert counts["skipped"] + counts["filtered_by"].get("chat_template", 0) == 1


def test_a_faulty_turn_in_every_row_is_not_taken_for_a_row_of_its_own(project):
    with_chats(project, [[user([{"type": "image"}]), assistant("b")]] * 2)
    assert refusal(project).endswith("of the type 'image' that is not text, and would be lost.")


def test_skipping_does_not_hide_a_template_that_takes_no_row(project):
    with_chats(project, chats(20), "{{ raise_exception('Never') }}", bad_rows="skip")
    assert "fails: Never" in refusal(project)


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{% for m in messages %}\n{{ m.content }", "line 2: not valid Jinja"),
        ("{{ messages.__class__ }}", "leave its sandbox through '__class__'"),
        ("{{ messages.append(1) }}", "leave its sandbox through 'append'"),
        ("{% include 'sources.toml' %}", "fails: no loader"),
        ("{{ [1, 2] | random }}", "not valid Jinja"),
        ("{% set r = range(9999) %}" + "{% for a in r %}" * 3 + "{% endfor %}" * 3, "runs for"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "fails: maximum recursion"),
        ("{{ 'a' | center(10 ** 17) }}", "was stopped, as it runs out of memory"),
        ("{{ 'a' | center(10 ** 9) | length }}", "runs out of memory"),
        ("{{ '%1000000000s' | format(messages) | length }}", "runs out of memory"),
        ("{{ 'a' * 10 ** 12 }}", "runs out of memory"),
        ("{{ 'a' | center(40000000) }}", "was stopped"),  # Jinja copies it while compiling
        ("{% for a in [1] recursive %}{{ loop('a' * 9 ** 7) if a == 1 }}{% endfor %}", "runs for"),
        ("{{ 'a' * 10 ** 6 }}a", "a value of over"),
        ("{% for _ in 'a' * 10 ** 6 if 'b' in 'a' * messages | length %}{% endfor %}", "runs for"),
        ("{{ 9 ** (9 ** 9) }}", "a value of over"),
        (
            "{% set n = namespace(a='a') %}"
            "{% for _ in range(99) %}{% set n.a = n.a ~ n.a %}{% endfor %}",
            "runs out of memory",
        ),
        ("{% for m in messages %}{{ m.content[:3] }}{% endfor %}", "cannot be followed"),
        ("{{ messages[1].content }}", r"lose the text of turn 0 \(user\)"),
    ],
)
def test_a_faulty_template_gets_a_clear_error(project, sizes, monkeypatch, template, cause):
    seconds = 0.02 if cause == "runs for" else 60
    sizes(MOST_SECONDS=seconds, MOST_RENDERED=10**6, MOST_MEMORY=2**26)
    monkeypatch.setattr("pipelines._runtime.tasks._is_claimed", True)  # pytest may have threads
    before = resource.getrlimit(resource.RLIMIT_DATA)
    with pytest.raises(CleanmixError, match=f"chat template of tokenizer.json.*{cause}"):
        with_chats(project, chats(), template).run()
    assert resource.getrlimit(resource.RLIMIT_DATA) == before


def test_a_program_with_threads_of_its_own_gets_no_memory_limit(project, monkeypatch):
    limits, done = [], threading.Event()
    monkeypatch.setattr("pipelines._runtime.tasks._is_claimed", False)
    monkeypatch.setattr(resource, "setrlimit", lambda *given: limits.append(given))
    threading.Thread(target=done.wait, daemon=True).start()
    with_chats(project, chats()).run()
    done.set()
    assert not limits


def test_the_memory_limit_is_lifted_after_ctrl_c_just_as_it_is_set(monkeypatch):
    before, setrlimit = resource.getrlimit(resource.RLIMIT_DATA), resource.setrlimit

    def interrupted(*given):
        setrlimit(*given)
        raise KeyboardInterrupt

    monkeypatch.setattr(resource, "setrlimit", interrupted)
    monkeypatch.setattr(threading, "active_count", lambda: 1)
    with pytest.raises(KeyboardInterrupt):
        within_memory(2**30, int)
    assert resource.getrlimit(resource.RLIMIT_DATA) == before


def test_a_template_file_wins_and_its_date_is_fixed(project):
    with_chats(project, chats(1))
    template = "{{ strftime_now('%Y') }}\n{% for m in messages %}\n{{ m.content + eos_token }}"
    saved = "\ufeff" + (template + "{% endfor %}\n").replace("\n", "\r\n")
    (project.folder / "mine.jinja").write_bytes(saved.encode())
    project.tables["tokenizer"]["chat_template"] = "mine.jinja"
    assert served(project) == {"2024\nask 0</s>«say 0</s>»"}
    config = json.loads((project.out / "main/tokenizer_config.json").read_text())
    assert (config["chat_template"], config["eos_token"]) == (template + "{% endfor %}\n", "</s>")
    project.tables["tokenizer"]["chat_template"] = "mien.jinja"
    assert "mine.jinja" in refusal(project)


def test_a_tokenizer_without_a_template_or_chatmls_tokens_is_refused(project):
    project.source("chat", [{"messages": each} for each in chats()], messages="messages")
    project.mix("main", 1, {"chat": 1})
    assert "tokenizer.json has none" in refusal(project)
    project.tables["tokenizer"]["chat_template"] = "chatml"
    assert "ChatML needs the special tokens" in refusal(project)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"text": "{a}"}, "Take `text` out"),
        ({"special": "<s>"}, "Take `special` out"),
        ({"prepare": [{"use": "split", "chars": 500}]}, "Take `split` out"),
        ({"messages": "turns[*]"}, 'Name the whole list: "turns"'),
        ({"messages": "mesages"}, "no column 'mesages'.*messages"),
        ({"train_on": ["tool"]}, "8 are removed by train_on"),
        ({"train_on": ["gpt"]}, "no turn has the role 'gpt'. Write 'assistant'"),
        ({"train_on": ["assistant", "usr"]}, "no turn has the role 'usr'. Write 'user'"),
        ({"system": "rules"}, "no column 'rules'"),
    ],
)
def test_keys_that_do_not_fit_a_conversation_are_refused(project, keys, cause):
    with pytest.raises(CleanmixError, match=cause):
        with_chats(project, chats(), **keys).run()


@pytest.mark.parametrize("text", ["{text}", "{messages[*].content}"])
def test_a_conversation_that_is_read_as_text_is_pointed_to_messages(project, text):
    with_chats(project, [[user([{"type": "text", "text": "a"}]), assistant("b")]] * 3)
    project.tables["sources"]["chat"] = {"files": "chat/*", "text": text}
    assert 'in place of `text`: messages = "messages"' in refusal(project)


def test_the_scan_reads_what_the_turns_say_across_their_edges_and_in_calls(project):
    project.tables |= {"evals": project.quiz, "decontam": {}}
    words = QUESTION.split()
    halves = [user(" ".join(words[:8])), assistant(" ".join(words[8:]))]
    lines = {"q": "\n".join(words)}
    calls = ({"name": "ask", "arguments": each} for each in (lines, json.dumps(lines)))
    calling = ([user("a"), assistant("b", tool_calls=[call])] for call in calls)
    with_chats(project, [halves, *calling, *chats(3)])
    project.tables["tokenizer"]["chat_template"] = "chatml"
    assert len(served(project)) == 3
    assert source_of(project)["dropped"] == 3


@pytest.mark.parametrize("style", ["chatml", "llama", "plain"])
def test_verify_reads_through_the_templates_words_as_the_scan_does(project, style):
    words = QUESTION.split()
    halves = [user(" ".join(words[:8])), assistant(" ".join(words[8:]))]
    with_chats(project, [halves, *chats(3)], style, steps=1)
    project.tables["tokenizer"]["eos"] = "<|eot|>"
    project.run()
    project.tables |= {"evals": project.quiz, "decontam": {}}
    result = pipelines.verify("main", recipe=project.recipe, out=project.out, workers=1)
    [failed] = (check for check in result.checks if check.status == "failed")
    assert failed.name == "overlap" and "item 0 of quiz" in failed.breaches[0]


def test_duplicates_are_judged_by_roles_and_text_alone(project):
    first = [user("a"), assistant("b", id=1)]
    others = [[user("a"), assistant("b", id=2)], [{"role": "system", "content": "a"}, first[1]]]
    with_chats(project, [first, *others])
    project.tables["dedup"] = [{"sources": ["chat"], "rule": "exact"}]
    assert len(served(project)) == 2
    assert source_of(project)["duplicates"] == 1


def test_prepare_edits_what_the_turns_say_and_people_see_the_roles(project):
    step = {"use": "replace", "pattern": "user|tides", "with": "X"}
    turns = [user("the user"), assistant("ok", tool_calls=[CALL])]
    with_chats(project, [turns], prepare=[step])
    project.tables["tokenizer"]["chat_template"] = "chatml"
    [text] = served(project)
    assert text.startswith("<|im_start|>user\nthe X<") and '{"q": "X"}' in text
    shown = 'user: the X\n\nassistant: ok\n\nassistant calls look_up: {"q": "X"}'
    options = {"recipe": project.recipe, "out": project.out}
    assert [e.text for e in pipelines.inspect(source="chat", **options).documents] == [shown]
    pipelines.sample("main", to=project.folder / "s.jsonl", bytes=9, workers=1, **options)
    assert json.loads((project.folder / "s.jsonl").read_text())["text"] == shown
    project.tables["sources"]["chat"]["prepare"] = [step | {"pattern": "}"}]
    assert "row 0: a step of `prepare` changed more than" in refusal(project)


def test_prepare_keeps_the_escapes_of_a_calls_arguments(project):
    given = [r'{"q":"\u00e9\n"}', r'{"q":"tides\n\\n"}', {"q": "tides\t"}]
    turns = [user("a"), assistant(None, tool_calls=[{"name": "f", "arguments": e} for e in given])]
    with_chats(project, [turns], prepare=[{"use": "replace", "pattern": "tides", "with": "X"}])
    project.tables["tokenizer"]["chat_template"] = "chatml"
    [text] = served(project)
    assert all(each in text for each in (given[0], r'{"q": "X\n\\n"}', r'{"q": "X\t"}'))


def test_a_conversation_whose_answer_prepare_removes_is_filtered(project):
    with_chats(
        project, chats(2), "llama", prepare=[{"use": "replace", "pattern": "say 0", "with": ""}]
    )
    [text] = served(project)
    assert text.endswith("«say 1<|eot|>»")
    assert source_of(project)["filtered_by"]["train_on"] == 1


def test_a_new_template_redoes_only_the_conversations(project):
    with_chats(project, chats())
    project.source("web", texts("web", 200))
    project.mix("base", 1, {"web": 1})
    project.mix("main", 1, {"chat": 1, "web": 1}, after="base")
    before = served(project)
    project.tables["tokenizer"]["chat_template"] = "chatml"
    plan = project.plan()
    assert [mix.reasons[:1] for mix in plan.mixes] == [(), ("sources.chat changed",)]
    assert {each.name: bool(each.tokenized) for each in plan.sources} == {
        "chat": False,
        "web": True,
    }
    assert served(project) == {text.removeprefix(OPENING) for text in before}


def test_a_trained_tokenizer_gets_chatml(project):
    with_chats(project, [[user(text), assistant("yes")] for text in texts("a", 20)])
    options = {"recipe": project.recipe, "out": project.out, "workers": 1}
    pipelines.tokenizer("main", vocab_size=270, bytes=500, to=project.folder / "own", **options)
    project.tables["tokenizer"]["path"] = "own"
    project.run()
    ids, trained = rows_of(project.out / "main", "chat")[0][0]
    text = open_json(project.out / "main/tokenizer.json", 0, None).decode(ids)
    assert text.endswith("<|im_end|>\n<|im_start|>assistant\nyes<|im_end|>\n")
    assert (ids[0], ids[-2], trained[-2:]) == (1, 2, [True, False])

"""Special tokens that a template or a function asks for."""

import random
import warnings

import numpy as np
import pytest
import regex

import pipelines
from decontam._arrays import from_bytes
from pipelines import CleanmixError, CleanmixWarning
from pipelines._read.special import mark
from pipelines._stages.tokens import giga
from pipelines._stages.tokens.encoder import open_encoder, open_json
from pipelines._stages.tokens.engine import REST, WORDS
from pipelines._stages.tokens.locate import TokenizerFiles
from support.projects import QUESTION, streams_of, texts
from support.tokens import (
    BYTE_TOKENIZER,
    EOS,
    SPLITS,
    added,
    encoded,
    plain_ids,
    random_bpe,
    random_texts,
    save,
    starter,
    tables_of,
    unigram,
)

START, END, THINK = "<|im_start|>", "<|im_end|>", "<think>"
CHATML = "<|im_start|>{messages[*].role}\n{messages[*].content}<|im_end|>"
MENTION = f"say {START} or {THINK} or \U0010fffd to bob@site.com"


def chat(*contents, roles=("user", "assistant")):
    return {"messages": [{"role": r, "content": c} for r, c in zip(roles, contents, strict=False)]}


@pytest.fixture
def chats(project):
    tables = starter()
    tokens = [added(1024, START, special=True), added(1025, END, special=True), added(1026, THINK)]
    save(project.folder, tables | {"added_tokens": tables["added_tokens"] + tokens})
    rows = [chat(MENTION, "no"), chat("hello", "")]
    project.source("chat", rows, text=CHATML, special=[START, END, THINK], max_epochs=9)
    project.mix("main", 2, {"chat": 1})
    project.own = project.tables["sources"]["chat"]
    return project


def trained(project, **options):
    """The different documents, with a list for each special id."""
    project.run(**options)
    stream = streams_of(project.out / "main")["chat"]
    encoder, found = open_json(project.folder / "tokenizer.json", EOS, None), set()
    for ids in np.split(stream, np.flatnonzero(stream == 0) + 1)[:-1]:
        parts = np.split(ids[:-1], np.flatnonzero(np.diff(ids[:-1] >= 1024)) + 1)
        found.add("".join(str(p.tolist()) if p[0] >= 1024 else encoder.decode(p) for p in parts))
    return found


def turns(*contents):
    roles = zip(("user", "assistant"), contents, strict=True)
    return "\n".join(f"[1024]{role}\n{content}[1025]" for role, content in roles)


def step(project, body, **keys):
    code = f"from pipelines import Special\ndef fix(text, row):\n    return {body}"
    (project.folder / "own.py").write_text(code)
    project.own["prepare"] = [{"use": "own:fix", **keys}]


def test_a_templates_tokens_become_ids_and_a_fields_stay_text(chats):
    with warnings.catch_warnings(action="error"):
        assert trained(chats) == {turns(MENTION, "no"), turns("hello", "")}
    [_, seen] = pipelines.inspect(source="chat", recipe=chats.recipe, out=chats.out).documents
    assert seen.text == f"{START}user\nhello{END}\n{START}assistant\n{END}"


def test_a_sample_spells_them_out(chats):
    to = chats.folder / "sample.jsonl"
    with pytest.warns(CleanmixWarning):  # the source is smaller than the sample
        pipelines.sample("main", to=to, bytes=999, recipe=chats.recipe, out=chats.out, workers=1)
    assert f"{START}user\\nhello{END}" in to.read_text()


def test_they_survive_every_kind_of_step(chats):
    step(chats, "text.upper().swapcase()")
    chats.own["prepare"] += [
        {"use": "reject", "pattern": "im_end"},
        {"use": "datatrove.pipeline.formatters:PIIFormatter"},
        {"use": "datatrove.pipeline.filters:RegexFilter", "regex_exp": "im_end"},
        {"use": "replace", "pattern": r"\S*hello\S*", "with": "hi"},
        {"use": "length", "min": 2},
    ]
    mention = MENTION.replace("bob@site.com", "email@example.com")
    assert trained(chats, trust_code=True) == {turns(mention, "no"), turns("hi", "")}


def test_a_replace_step_that_spells_one_is_not_advised_to_say_special_in_fields(chats):
    chats.own["prepare"] = [{"use": "replace", "pattern": "$", "with": THINK}]
    with pytest.raises(CleanmixError, match="`replace` step puts in only text") as error:
        chats.run()
    assert "special_in_fields = true" not in str(error.value)


def test_a_function_adds_them_only_as_special(chats):
    body = f"[Special('{THINK}'), '{END}', row['messages'][0]['content'], Special('{END}')]"
    step(chats, body, columns=["messages"])
    with pytest.raises(CleanmixError, match=r"must return it as a pipelines\.Special"):
        chats.run(trust_code=True)
    chats.own["special_in_fields"] = False
    expected = {f"[1026]{END}{content}[1025]" for content in (MENTION, "hello")}
    assert trained(chats, trust_code=True) == expected
    chats.own |= {"text": "{messages[0].role}", "special": []}
    with pytest.raises(CleanmixError, match=r"row 0: .*also gives '<think>' for ordinary text"):
        chats.run(trust_code=True)
    step(chats, f"[text, Special('{END}')] if 'hello' in str(row) else text", columns=["messages"])
    chats.own["max_epochs"] = 99
    assert trained(chats, trust_code=True) == {"user", "user[1025]"}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("text.encode('ascii', 'ignore').decode()", "row 0: own:fix lost or moved a special token"),
        ("[text, Special('<|im_ned|>')]", r"row 0: .*no special token .* Did you mean '<\|im_end"),
        (f"[text, Special('{EOS}')]", "is the recipe's `eos` or `bos`"),
        ("[Special(3)]", "Special takes a token"),
    ],
)
def test_a_function_cannot_lose_or_invent_one(chats, body, message):
    step(chats, body)
    with pytest.raises(CleanmixError, match=message):
        chats.run(trust_code=True)


@pytest.mark.parametrize(
    ("token", "message"), [("<|user|>", "no special"), ("a", "no special"), (EOS, "`eos`")]
)
def test_a_listed_token_that_cannot_be_used_is_refused(chats, token, message):
    chats.own["special"].append(token)
    for command in (chats.plan, chats.run):
        with pytest.raises(CleanmixError, match=f"^sources.chat.special: .*{message}"):
            command()


def test_the_scan_and_verify_take_one_as_a_space(chats):
    start, _, end = QUESTION.partition(" rowed ")
    rows = [{"a": f"é {start}", "b": f"rowed {end}"}, {"a": "other", "b": "words"}]
    chats.source("chat", rows, text=f"{START}{{a}}{END}{{b}}", special=[START, END], max_epochs=99)
    assert trained(chats) == {"[1024]other[1025]words"}
    excerpt = pipelines.show(out=chats.out).matches[0].excerpt
    assert (excerpt.before, excerpt.match) == (f"{START}é ", f"{start}{END}rowed {end}")
    chats.tables["sources"]["chat"]["audit_only"] = True
    chats.run()
    assert "in audit_only sources" in pipelines.verify("main", out=chats.out).checks[-1].detail


@pytest.mark.slow
@pytest.mark.parametrize("bos", [None, "<s>"])
def test_a_python_tokenizer_gives_them_by_name(chats, bos):
    code = BYTE_TOKENIZER.replace('"<s>": 399', f'"<s>": 399, "{START}": 300, "{END}": 301')
    (chats.folder / "own.py").write_text(code.replace("each < 399", "each < 257"))
    chats.tables["tokenizer"] = {"python": "own:load", "eos": EOS} | ({"bos": bos} if bos else {})
    chats.source("chat", ["ab"], text=f"{START}{{text}}{END}{START}", special=START, max_epochs=99)
    with pytest.raises(CleanmixError, match=r"spells <\|im_end\|>"):
        chats.run(trust_code=True)
    chats.tables["sources"]["chat"]["special"] = [START, END]
    chats.run(trust_code=True)
    document = [399] * bool(bos) + [300, 98, 99, 301, 300, 0]
    assert streams_of(chats.out / "main")["chat"][: 2 * len(document)].tolist() == 2 * document
    assert pipelines.verify("main", out=chats.out, trust_code=True).ok


@pytest.mark.parametrize("kind", ["gpt2", "digits", "stripping", "metaspace"])
def test_the_ids_are_those_of_the_library_when_it_finds_the_tokens(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(giga, "_WORTH_LOADING", 0)
    monkeypatch.setattr("pipelines._stages.tokens.encoder.CHUNK", 1024)
    rng = random.Random(kind)
    tables = (
        unigram() if kind == "metaspace" else random_bpe(rng, kind.replace("stripping", "gpt2"))
    )
    eos = "</s>" if kind == "metaspace" else EOS
    number = max(len(tables["model"]["vocab"]), *(t["id"] + 1 for t in tables["added_tokens"]))
    token = added(number, END, lstrip=kind == "stripping", rstrip=kind == "stripping")
    rows = [
        [text.replace(EOS, "")[: rng.choice([0, 5, 50])] for text in random_texts(rng, 3)]
        for _ in range(40)
    ]
    rows.append([" ".join(texts(kind, 1)) + " " for _ in range(200)])  # encoded in pieces
    before = tables["added_tokens"]
    path = save(tmp_path, tables | {"added_tokens": [*before, token]})
    expected = plain_ids(path, [END.join(row) for row in rows])
    save(tmp_path, tables | {"added_tokens": [*before, token | {"special": True}]})
    encoder = open_encoder(TokenizerFiles(path, None, tmp_path, eos, None, ()), ())
    assert isinstance(encoder.engine, giga.GigaEngine) <= (kind in ("gpt2", "digits"))
    marked = from_bytes([mark(END).join(map(str.encode, row)) for row in rows])
    tokens, _ = encoder.encode_marked(marked.view("large_binary"))
    assert tokens.tolist() == [each for ids in expected for each in (*ids, encoder.eos)]


@pytest.mark.network
def test_chatml_gives_the_ids_of_transformers(project):
    transformers = pytest.importorskip("transformers")
    repo = "HuggingFaceTB/SmolLM2-135M-Instruct"
    contents = [*texts("chat", 9), " 1999 é\n\n", "中文 😀 ", "\ndef f():\n\treturn 1\n"]
    roles = ("system", "user", "assistant", "user", "assistant")
    rows = [chat(*random.Random(n).sample(contents, 2 + n % 4), roles=roles) for n in range(20)]
    project.source("chat", rows, text=CHATML, special=[START, END], max_epochs=3)
    project.tables["tokenizer"] = {"repo": repo, "eos": EOS}
    project.mix("main", 20, {"chat": 1})
    project.run()
    stream = streams_of(project.out / "main")["chat"]
    ours = {
        tuple(ids[:-1].tolist()) for ids in np.split(stream, np.flatnonzero(stream == 0) + 1)[:-1]
    }
    # AutoTokenizer would leave out the file's rule for digits.
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(repo)
    theirs = (tokenizer.apply_chat_template(row["messages"], return_dict=False) for row in rows)
    assert ours == {tuple(ids[:-1]) for ids in theirs}


def digit_runs(digits):
    """A tokenizer with Llama 3's pattern but for its digits, and an id for each run of ones."""
    vocab = {each: number for number, each in enumerate([*giga.ALPHABET, EOS])}
    vocab |= {"1" * size: 255 + size for size in range(2, 8)}
    merges = [["1" * k, "1" * (size - k)] for size in range(2, 8) for k in range(1, size)]
    steps = [giga.split_on(WORDS + digits + REST), SPLITS["llama3"]["pretokenizers"][1]]
    return tables_of(
        {"type": "BPE", "vocab": vocab, "merges": merges},
        {EOS: 256},
        pre_tokenizer={"type": "Sequence", "pretokenizers": steps},
    )


@pytest.mark.parametrize(
    "digits", [r"\p{N}" + count for count in ("", "+", "{1}", "{1,2}", "{1,3}", "{1,4}", "{1,}")]
)
def test_numbers_are_split_as_the_files_pattern_says(tmp_path, digits):
    tables = digit_runs(digits)
    runs = [tables["model"]["vocab"][run] for run in regex.findall(digits, "1" * 7)]
    assert encoded(open_json(save(tmp_path, tables), EOS, None), ["1" * 7]) == [[*runs, 256]]

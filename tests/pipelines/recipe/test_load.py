from fractions import Fraction

import pytest

from pipelines import CleanmixError, CleanmixWarning
from pipelines._recipe.chain import chain_of
from support.projects import load_recipe

BASE = """
[batch]
rows = 4
seq_len = 10
[sources.web]
files = "web.jsonl"
[sources.code]
files = "code.jsonl"
[mixes.main]
steps = 30
shares = { web = 0.1, code = 0.9 }
"""


@pytest.fixture
def load(tmp_path):
    def load(extra="", base=BASE, encoding="utf-8"):
        (tmp_path / "sources.toml").write_bytes((base + extra).encode(encoding))
        return load_recipe(tmp_path / "sources.toml")

    return load


def test_shares_and_scale_are_exact_decimals(load):
    (mix,) = chain_of(load(), "main", scale=0.1)
    assert (mix.steps, mix.shares) == (3, {"code": Fraction(9, 10), "web": Fraction(1, 10)})


@pytest.mark.parametrize(
    ("tokens", "steps"), [('"7.1B"', 177_500_000 // 1000), ("41", 1), ("4e7", 1000)]
)
def test_a_token_budget_is_rounded_up_to_whole_steps(load, tokens, steps):
    recipe = load(f"[mixes.b]\ntokens = {tokens}\nseq_len = 10000\nshares = {{ web = 1 }}")
    assert chain_of(recipe, "b")[0].steps == steps


def test_a_sum_near_100_gets_a_warning(load):
    with pytest.warns(CleanmixWarning, match="add up to 99, not 100"):
        load("[mixes.b]\nsteps = 1\nshares = { web = 33, code = 66 }")


def test_a_byte_order_mark_and_crlf_change_nothing(load):
    assert load(base=BASE.replace("\n", "\r\n"), encoding="utf-8-sig") == load()


def test_another_encoding_is_named(load):
    with pytest.raises(CleanmixError, match="not UTF-8"):
        load(encoding="utf-16")


def test_local_files_replace_a_presets_repository_and_keep_its_templates(load):
    evals = load('[evals.piqa]\nfiles = "piqa.jsonl"\n[evals.gsm8k]').evals
    assert (evals["piqa"].repo, evals["piqa"].question) == (None, "{goal}")
    assert evals["gsm8k"].repo == "openai/gsm8k"


def test_parts_take_their_defaults_from_the_source(load):
    parts = '[[sources.s.parts]]\nfiles = "a"\n[[sources.s.parts]]\nfiles = "b"\ntext = "{b}"'
    source = load(f'[sources.s]\nrepo = "o/r"\ntext = "{{a}}"\n{parts}').sources["s"]
    assert [(part.repo, part.text) for part in source.parts] == [("o/r", "{a}"), ("o/r", "{b}")]


MIX = "steps = 1\nshares = { web = 1 }\n"


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("[decontam]\ndorp = []", "decontam.dorp: .*Did you mean 'drop'"),
        ("[Decontam]", "Did you mean 'decontam'"),
        ('[decontam]\ndrop = ["13gram"]', "unknown rule '13gram'"),
        ('[decontam]\ndrop = ["4-gram"]', "from 5 to 64"),
        ('[decontam]\ndrop = ["similar"]', "Move it to audit"),
        ('[decontam]\ncontrol = "wbe"', "no source 'wbe'"),
        ("[evals.piqua]", "Did you mean 'piqa'"),
        ('[sources.s]\nfile = "a"', "sources.s.file: .*Did you mean 'files'"),
        ('[sources.s]\nfiles = "a"\ngenerator = "brackets"', r"sources\.s.*generator"),
        ('[sources.s]\nfiles = "a"\nparts = [{ files = "b" }]', r"sources\.s.*parts"),
        ('[sources.s]\nfiles = "a"\ntext = "text"', "names no field"),
        ("[sources.s]\nfiles = 'a'\ntext = '{a}\\n{b}'", "in double quotes"),
        ('[sources.s]\nfiles = "a"\ntext = "{text:>99999}"', "only looks fields up"),
        ('[sources.s]\nfiles = "a"\nwhere = { n = { mni = 1 } }', "neither `min` nor `max`"),
        ('[sources.s]\nfiles = "a"\nwhere = { meta.lang = "en" }', 'in quotes: "meta.lang"'),
        ('[sources.s]\nfiles = "a"\nwhere = { n = [] }', "no row can match"),
        ('[sources.s]\nfiles = "a"\nmax_epochs = 0', "max_epochs: .*greater than 0"),
        ('[sources.s]\nrepo = "https://x.org/a/b"\nfiles = "a"', "not a Hub repository name"),
        ('[tokenizer]\npath = "t.json"', "tokenizer: needs `eos`"),
        ('[mixes.b]\nsteps = "5"\nshares = { web = 1 }', "should be a whole number, not '5'"),
        ('[mixes.b]\nsteps = 1\nshares = { web = "50%" }', "without quotes or a % sign"),
        ("[mixes.b]\nsteps = 1\nshares = { web = -1 }", r"shares\.web"),
        ("[mixes.b]\nsteps = 1\nshares = { web = nan }", r"shares\.web"),
        ("[mixes.b]\nsteps = 1\nshares = { web = 0 }", "above 0"),
        ("[mixes.b]\nsteps = 1_000_000_000_000\nshares = { web = 1 }", "steps; the limit is"),
        (f"[mixes.b]\n{MIX}tokens = 5", "either `steps` or `tokens`"),
        (f"[mixes.Cache]\n{MIX}", "may not be named"),
        (f'[mixes."../b"]\n{MIX}', "also its folder's"),
        (f"[mixes.MAIN]\n{MIX}", "only in letter case"),
        (f'[mixes.b]\n{MIX}after = "mian"', "Did you mean 'main'"),
        (f'[mixes.b]\n{MIX}after = "c"\n[mixes.c]\n{MIX}after = "b"', "form a loop"),
        (f'[mixes.b]\n{MIX}after = "main"\nafter_step = 31', "past the end of main"),
        (f'[mixes.b]\n{MIX}after = "main"\nramp_steps = 2', "more than the mix's 1 steps"),
        ("[mixes.main]", "not valid TOML.*line"),
    ],
)
def test_a_mistake_is_named_with_its_place(load, extra, message):
    with pytest.raises(CleanmixError, match=rf"sources\.toml.*{message}"):
        load(extra)


def test_all_mistakes_are_listed_at_once(load):
    with pytest.raises(CleanmixError) as caught:
        load("[decontam]\ndorp = []\n[evals.mine]\nfiles = 3\nquestion = '{q}'")
    assert len(str(caught.value).splitlines()) == 2

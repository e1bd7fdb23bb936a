"""Small made-up files under the real names, paths and columns of the published recipes' data.

Each text starts with a tag such as <climbmix>, and one byte is one token, so a row shows where it
came from. Columns, rows and files that a recipe must pass over have the tag <wrong>.
"""

import itertools
import json
import random
import string

import pyarrow as pa
import pyarrow.parquet as pq
import zstandard

from pipelines._recipe.presets import PRESETS

COMMITS = {
    "HuggingFaceFW/finephrase": "78cf4a5ed0099214979c094c963e699c19163838",
    "HuggingFaceFW/fineweb-edu": "87f09149ef4734204d70ed1d046ddc9ca3f2b8f9",
    "HuggingFaceTB/cosmopedia": "0ae6ec63f91742bd2d1eaef4f02232c55d719385",
    "HuggingFaceTB/finemath": "e92b25a616738fe95dc186b64dfb19f9c8525594",
    "HuggingFaceTB/smollm-corpus": "3ba9d605774198c5868892d7a8deda78031a781f",
    "IFM/TxT360-v2": "a86bdfb101ebaaf71b445f95fb0f9b9bc2a47511",
    "karpathy/climbmix-400b-shuffle": "915333b4f8b8684f39aeaafea600fea6f43fb703",
    "microsoft/orca-math-word-problems-200k": "29255d1770cc4eac66e5e7fa378cba542c026350",
    "mlfoundations/dclm-baseline-1.0": "a3b142c183aebe5af344955ae20836eb34dcf69b",
    "nvidia/OpenMathInstruct-2": "469216e3f46f4dacf476b382e192485ea51a143e",
}
LEAKED = ("hellaswag", "arc_easy", "arc_challenge", "piqa", "arithmark3")
_TRAIN = "train-0000{}-of-00002.parquet"


def words(seed, count):
    draw = random.Random(seed)
    return " ".join("".join(draw.choices(string.ascii_lowercase, k=5)) for _ in range(count))


def byte_tokenizer():
    """Id 0 ends a document, and byte b is id b + 1."""
    shown = {*range(33, 127), *range(161, 173), *range(174, 256)}
    spare = itertools.count(256)
    vocab = {chr(byte if byte in shown else next(spare)): byte + 1 for byte in range(256)}
    level = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": True,
    }
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return json.dumps(
        {
            "version": "1.0",
            "added_tokens": [{"id": 0, "content": "<|endoftext|>", "special": True, **flags}],
            "pre_tokenizer": level,
            "decoder": level,
            "model": {"type": "BPE", "vocab": {"<|endoftext|>": 0, **vocab}, "merges": []},
        }
    )


def text_of(tokens):
    return (tokens[tokens > 0] - 1).astype("uint8").tobytes().decode()


def saved(name, rows):
    if name.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(rows), sink := pa.BufferOutputStream())
        return sink.getvalue().to_pybytes()
    if name.endswith(".json"):
        return json.dumps(rows, indent=1).encode()
    lines = "".join(json.dumps(row) + "\n" for row in rows).encode()
    return zstandard.compress(lines) if name.endswith(".zst") else b"\xef\xbb\xbf" + lines


def _plain(text):
    return [{"text": text, "id": "<wrong>"}]


def _rewritten(text):
    return [{"text": "<wrong>", "rollout_results": [{"finish_reason": "stop", "text": text}]}]


def _answered(text):
    return [{"question": "Why?", "answer": text}]


def _solved(text):
    sources = {"gsm8k" if text[-1] < "n" else "augmented_gsm8k": text, "math": "<competition>"}
    return [
        {"problem": "Why?", "generated_solution": solution, "problem_source": source}
        for source, solution in sources.items()
    ]


def _formatted(text):
    return [{"text": text, "format": "wikihow"}, {"text": "<wrong>", "format": "blogpost"}]


# Repository, the path of each of two files, tag, columns.
_FOLDERS = [
    ("karpathy/climbmix-400b-shuffle", "shard_0000{}.parquet", "climbmix", _plain),
    ("IFM/TxT360-v2", "web-high-medium/{}.parquet", "txt360_web", _plain),
    ("IFM/TxT360-v2", "txt360-qa/{}.parquet", "txt360_qa", _plain),
    ("IFM/TxT360-v2", "web-high-nltk-qa/{}.parquet", "txt360_nltk_qa", _plain),
    ("HuggingFaceTB/smollm-corpus", f"fineweb-edu-dedup/{_TRAIN}", "dedup", _plain),
    ("HuggingFaceTB/smollm-corpus", f"cosmopedia-v2/{_TRAIN}", "cosmopedia_v2", _plain),
    ("HuggingFaceTB/finemath", f"finemath-4plus/{_TRAIN}", "finemath", _plain),
    ("HuggingFaceTB/finemath", f"finemath-3plus/{_TRAIN}", "wrong", _plain),
    *(
        ("HuggingFaceTB/cosmopedia", f"data/{name}/{_TRAIN}", name, _plain)
        for name in ("wikihow", "openstax", "khanacademy", "stanford")
    ),
    ("HuggingFaceTB/cosmopedia", f"data/web_samples_v1/{_TRAIN}", "web_v1", _formatted),
    ("HuggingFaceTB/cosmopedia", f"data/web_samples_v2/{_TRAIN}", "web_v2", _formatted),
    ("nvidia/OpenMathInstruct-2", f"data/{_TRAIN}", "gsm8k", _solved),
    ("nvidia/OpenMathInstruct-2", "data/train_1M-0000{}-of-00002.parquet", "wrong", _solved),
    ("microsoft/orca-math-word-problems-200k", f"data/{_TRAIN}", "orca_math", _answered),
    ("kash8080/Mantis-50M-arith", f"v1-sample/{_TRAIN}", "arithmetic_v1", _plain),
    ("kash8080/Mantis-50M-arith", f"v2/{_TRAIN}", "arithmetic_v2", _plain),
    *(
        ("HuggingFaceFW/finephrase", name + "/00{}.parquet", f"finephrase_{name}", _rewritten)
        for name in ("faq", "tutorial", "math")
    ),
    ("HuggingFaceFW/fineweb-edu", "sample/100BT/00{}_00000.parquet", "fineweb_edu", _plain),
    (
        "mlfoundations/dclm-baseline-1.0",
        "global-shard_01_of_10/local-shard_{}_of_10/shard_00000000_processed.jsonl.zst",
        "dclm",
        _plain,
    ),
    ("MegaScience/MegaScience", f"data/{_TRAIN}", "megascience", _answered),
]


def question(preset, item):
    return words(f"{preset} {item}", 16)


def _item(preset, number):
    asked, choices = question(preset, number), ["red", "green", "blue", "grey"]
    start, _, rest = asked.partition(" ")
    arc = {"question": asked, "choices": {"text": choices, "label": [*"1234"]}, "answerKey": "2"}
    return {
        "hellaswag": {"activity_label": "Baking", "ctx_a": f"[header] {start}", "ctx_b": rest}
        | {"ctx": f"[header] {asked}", "endings": choices, "label": "1"},
        "arc_easy": arc,
        "arc_challenge": arc,
        "piqa": {"goal": asked, "sol1": "red", "sol2": "green", "label": 1},
        "piqa_train": {"goal": asked, "sol1": "red", "sol2": "green", "label": "1"},
        "arithmark3": {"ctx": asked, "endings": [f" {each}" for each in choices], "label": 1},
        "asdiv": {"body": start, "question": rest, "answer": "9 (apples)"},
        "svamp": {"Body": start, "Question": rest, "Answer": 9.0},
        "gsm8k": {"question": asked, "answer": "#### 9"},
        "mmlu": {"question": asked, "choices": choices, "answer": 1},
        "boolq": {"question": asked, "passage": "Quoted.", "label": 1},
        "commonsense_qa": arc,
        "humaneval": {"prompt": asked, "canonical_solution": "    return 9\n"},
        "lambada_openai": {"text": asked},
        "math500": {"problem": asked, "solution": "It is 9.", "answer": "9"},
        "mbpp": {"text": asked, "code": "def nine(): return 9"},
        "mmlu_pro": {"question": asked, "options": choices, "answer": "B", "answer_index": 1},
        "nq_open": {"question": asked, "answer": ["9", "nine"]},
        "openbookqa": {"question_stem": asked, "choices": arc["choices"], "answerKey": "2"},
        "sciq": {"question": asked, "correct_answer": "green", "support": "Quoted."}
        | {"distractor1": "red", "distractor2": "blue", "distractor3": "grey"},
        "social_iqa": {"context": start, "question": rest, "label": "2"}
        | {"answerA": "red", "answerB": "green", "answerC": "blue"},
        "triviaqa": {"question": asked, "answer": {"value": "9", "aliases": ["9", "nine"]}},
        "truthfulqa": {
            "question": asked,
            "mc1_targets": {"choices": choices, "labels": [1, 0, 0, 0]},
        },
        "winogrande": {
            "sentence": f"{asked} _",
            "option1": "red",
            "option2": "grey",
            "answer": "2",
        },
    }[preset]


def serve_presets(hub):
    """Each file of each preset has 5 items."""
    repos = {}
    for name, preset in PRESETS.items():
        paths = [preset["files"]] if isinstance(preset["files"], str) else preset["files"]
        paths = [path.replace("*", "00000-of-00001") for path in paths]
        files = {path: saved(path, [_item(name, n) for n in range(5)]) for path in paths}
        repos.setdefault((preset["repo"], preset["revision"]), {}).update(files)
    for (repo, commit), files in repos.items():
        hub.add(repo, files, commit=commit)


def serve_published(hub):
    """Each data file has one document tagged <leak> for each eval set in LEAKED."""
    repos, filler = {}, words("filler", 30)
    for (repo, pattern, tag, columns), number in itertools.product(_FOLDERS, (0, 1)):
        count = 4000 if tag == "climbmix" else 1900
        texts = [f"<{tag}> {number} {row} {filler}"[: 190 + row % 7] for row in range(count)]
        texts[7:7] = [f"<{tag}> <leak> {question(name, 3).upper()}." for name in LEAKED]
        path = pattern.format(number)
        rows = [row for text in texts for row in columns(text)]
        repos.setdefault(repo, {"README.md": ""})[path] = saved(path, rows)
    for repo, files in repos.items():
        hub.add(repo, files, commit=COMMITS.get(repo))
    for model in ("kash8080/Mantis-50M", "bench-labs/pulvis-v2"):
        hub.add(model, {"tokenizer.json": byte_tokenizer(), "model.safetensors": ""}, kind="model")
    serve_presets(hub)

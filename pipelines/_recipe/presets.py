"""Eval sets that a recipe can name without describing them.

The commits are those that public evaluation code pins. They have not been checked against the
Hub; locking does that. A lock keeps its own copy of each preset, so editing one here changes no
locked recipe.
"""

from typing import Any

_ARC = {
    "repo": "allenai/ai2_arc",
    "revision": "210d026faf9955653af8916fad021475a3f00453",
    "question": "{question}",
    "choices": "{choices.text}",
    "labels": "{choices.label}",
    "answer": "{answerKey}",
}
_PIQA = {
    "repo": "baber/piqa",
    "revision": "142f6d7367fd9877f0fb3b5734ea6a545f54cdd1",
    "question": "{goal}",
    "choices": ["{sol1}", "{sol2}"],
    "answer": "{label}",
}

PRESETS: dict[str, dict[str, Any]] = {
    "arc_challenge": {**_ARC, "files": "ARC-Challenge/test-00000-of-00001.parquet"},
    "arc_easy": {**_ARC, "files": "ARC-Easy/test-00000-of-00001.parquet"},
    "arithmark3": {
        "repo": "AxiomicLabs/ArithMark-3.0",
        "revision": "6f6e59dd9b7e2c63455f7af7f838f9ecc3d0a746",
        "files": "arithmark-3.jsonl",
        "question": "{ctx}",
        "choices": "{endings}",
        "answer": "{label}",
    },
    "asdiv": {
        "repo": "EleutherAI/asdiv",
        "revision": "8f95807222d87b4c688c3c22a6ba2801e1fa03e2",
        "files": "asdiv/validation-00000-of-00001.parquet",
        "question": "{body} {question}",
        "answer": "{answer}",
    },
    "gsm8k": {
        "repo": "openai/gsm8k",
        "revision": "740312add88f781978c0658806c59bc2815b9866",
        "files": "main/test-00000-of-00001.parquet",
        "question": "{question}",
        "answer": "{answer}",
    },
    "hellaswag": {
        "repo": "Rowan/hellaswag",
        "revision": "218ec52e09a7e7462a5400043bb9a69a41d06b76",
        "files": "data/validation-00000-of-00001.parquet",
        "question": "{ctx}",
        "choices": "{endings}",
        "answer": "{label}",
        # The web pages that these items come from lack the markers.
        "remove": ["[header]", "[title]", "[step]", "[substeps]"],
    },
    "mmlu": {
        "repo": "cais/mmlu",
        "revision": "c30699e8356da336a370243923dbaf21066bb9fe",
        "files": "all/test-00000-of-00001.parquet",
        "question": "{question}",
        "choices": "{choices}",
        "answer": "{answer}",
    },
    "piqa": {**_PIQA, "files": "piqa_validation.parquet"},
    "piqa_train": {**_PIQA, "files": "piqa_train.parquet"},
    "svamp": {
        "repo": "ChilleD/SVAMP",
        "revision": "5e0bf1e5e7c0e9c4bc39180d224f41f3f801b7ef",
        "files": ["test.json", "train.json"],
        "question": "{Body} {Question}",
        "answer": "{Answer}",
    },
}


def with_overrides(preset: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """The preset with the user's keys on top, and without the keys that those make void."""
    void = set()
    if "repo" in given and given["repo"] != preset.get("repo"):
        void |= {"revision"}
    if "files" in given and "repo" not in given:
        void |= {"repo", "revision"}
    if "config" in given or "split" in given:
        void |= {"files"}
    if given.get("choices") == []:
        void |= {"answer", "labels"}
    return {key: value for key, value in preset.items() if key not in void} | given

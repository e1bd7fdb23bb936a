"""Eval sets that a recipe can name without describing them.

The commits are those that public evaluation code pins. They have not been checked against the
Hub; locking does that. A lock keeps its own copy of each preset, so editing one here changes no
locked recipe.

Names, repositories and splits are those of lm-evaluation-harness, where it has the task. A passage
that an item quotes from elsewhere, as in BoolQ and SciQ, is left out: a document that holds it is
its source, and no leak.
"""

from typing import Any

_LABELLED = {"choices": "{choices.text}", "labels": "{choices.label}", "answer": "{answerKey}"}
_ARC = {
    "repo": "allenai/ai2_arc",
    "revision": "210d026faf9955653af8916fad021475a3f00453",
    "question": "{question}",
    **_LABELLED,
}
_PIQA = {
    "repo": "baber/piqa",
    "revision": "142f6d7367fd9877f0fb3b5734ea6a545f54cdd1",
    "question": "{goal}",
    "choices": ["{sol1}", "{sol2}"],
    "answer": "{label}",
}
_SCIQ_CHOICES = ["{distractor1}", "{distractor2}", "{distractor3}", "{correct_answer}"]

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
    "boolq": {
        "repo": "aps/super_glue",
        "revision": "3de24cf8022e94f4ee4b9d55a6f539891524d646",
        "files": "boolq/validation-00000-of-00001.parquet",
        "question": "{question}",
        "choices": ["no", "yes"],
        "answer": "{label}",
    },
    "commonsense_qa": {
        **_LABELLED,
        "repo": "tau/commonsense_qa",
        "revision": "94630fe30dad47192a8546eb75f094926d47e155",
        "files": "data/validation-00000-of-00001.parquet",
        "question": "{question}",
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
    "humaneval": {
        "repo": "openai/openai_humaneval",
        "revision": "7dce6050a7d6d172f3cc5c32aa97f52fa1a2e544",
        "files": "openai_humaneval/test-00000-of-00001.parquet",
        "question": "{prompt}",
        "answer": "{canonical_solution}",
    },
    "lambada_openai": {
        "repo": "EleutherAI/lambada_openai",
        "revision": "900124bf3b8235c6daf21033af9948b3f07346c4",
        "files": "default/test/default.parquet",
        "question": "{text}",
    },
    "math500": {
        "repo": "HuggingFaceH4/MATH-500",
        "revision": "6e4ed1a2a79af7d8630a6b768ec859cb5af4d3be",
        "files": "test.jsonl",
        "question": "{problem}",
        "answer": "{solution}",
    },
    "mbpp": {
        "repo": "google-research-datasets/mbpp",
        "revision": "4bb6404fdc6cacfda99d4ac4205087b89d32030c",
        "files": "full/test-00000-of-00001.parquet",
        "question": "{text}",
        "answer": "{code}",
    },
    "mmlu": {
        "repo": "cais/mmlu",
        "revision": "c30699e8356da336a370243923dbaf21066bb9fe",
        "files": "all/test-00000-of-00001.parquet",
        "question": "{question}",
        "choices": "{choices}",
        "answer": "{answer}",
    },
    "mmlu_pro": {
        "repo": "TIGER-Lab/MMLU-Pro",
        "revision": "b189ec765aa7ed75c8acfea42df31fdae71f97be",
        "files": "data/test-00000-of-00001.parquet",
        "question": "{question}",
        "choices": "{options}",
        "answer": "{answer_index}",
    },
    "nq_open": {
        "repo": "google-research-datasets/nq_open",
        "revision": "5dd9790a83002ad084ddeb7c420dc716852c6f28",
        "files": "nq_open/validation-00000-of-00001.parquet",
        "question": "{question}",
        "answer": "{answer}",
    },
    "openbookqa": {
        **_LABELLED,
        "repo": "allenai/openbookqa",
        "revision": "388097ea7776314e93a529163e0fea805b8a6454",
        "files": "main/test-00000-of-00001.parquet",
        "question": "{question_stem}",
    },
    "piqa": {**_PIQA, "files": "piqa_validation.parquet"},
    "piqa_train": {**_PIQA, "files": "piqa_train.parquet"},
    "sciq": {
        "repo": "allenai/sciq",
        "revision": "2c94ad3e1aafab77146f384e23536f97a4849815",
        "files": "data/test-00000-of-00001.parquet",
        "question": "{question}",
        "choices": _SCIQ_CHOICES,
        "labels": _SCIQ_CHOICES,
        "answer": "{correct_answer}",
    },
    "social_iqa": {
        "repo": "lighteval/siqa",
        "revision": "54c6a1f8cb6daf4f5abf24a601852612fb35eb25",
        "files": "data/validation-*.parquet",
        "question": "{context} {question}",
        "choices": ["{answerA}", "{answerB}", "{answerC}"],
        "labels": ["1", "2", "3"],
        "answer": "{label}",
    },
    "svamp": {
        "repo": "ChilleD/SVAMP",
        "revision": "5e0bf1e5e7c0e9c4bc39180d224f41f3f801b7ef",
        "files": ["test.json", "train.json"],
        "question": "{Body} {Question}",
        "answer": "{Answer}",
    },
    "triviaqa": {
        "repo": "mandarjoshi/trivia_qa",
        "revision": "0f7faf33a3908546c6fd5b73a660e0f8ff173c2f",
        "files": "rc.nocontext/validation-00000-of-00001.parquet",
        "question": "{question}",
        "answer": "{answer.aliases}",
    },
    "truthfulqa": {
        "repo": "truthfulqa/truthful_qa",
        "revision": "741b8276f2d1982aa3d5b832d3ee81ed3b896490",
        "files": "multiple_choice/validation-00000-of-00001.parquet",
        "question": "{question}",
        "choices": "{mc1_targets.choices}",
        "labels": "{mc1_targets.choices}",
        "answer": "{mc1_targets.choices[0]}",
    },
    "winogrande": {
        "repo": "allenai/winogrande",
        "revision": "01e74176c63542e6b0bcb004dcdea22d94fb67b5",
        "files": "winogrande_xl/validation-00000-of-00001.parquet",
        "question": "{sentence}",
        "choices": ["{option1}", "{option2}"],
        "labels": ["1", "2"],
        "answer": "{answer}",
        "blank": "_",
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
        void |= {"answer", "labels", "blank"}
    return {key: value for key, value in preset.items() if key not in void} | given

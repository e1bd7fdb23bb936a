import json
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from decontam import Index, Item, Rules
from support.reference import words

PAGE = (Path(__file__).resolve().parents[3] / "docs" / "decontamination.md").read_text()
API, PIPELINE = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def test_each_rule_hits_its_example():
    examples = re.findall(
        r"> Item: \*(.*?)\*(?: Answer: \*(.*?)\*)?|> `(\S+)` hits.*?\*(.*?)\*", PAGE
    )
    shown = []
    for question, answer, rule, text in examples:
        if question:
            item = Item(question, answer=answer)
        elif Index({"quiz": [item]}, Rules([rule], [])).scan([text]).dropped[0]:
            shown.append(rule)
    assert shown == ["13-gram", "8-gram-masked", "altered", "short"]


def test_the_table_of_words_is_true():
    [text] = re.findall(r"`([^`]+)` gives \|", PAGE)
    for mode in ("unicode", "simple"):
        [cell] = re.findall(rf"^\| `{mode}` .*\| (.*) \|$", PAGE, re.MULTILINE)
        assert cell.replace("`", "").split() == words(text, mode)


def test_the_python_example_runs(capsys):
    exec(API, {})
    assert capsys.readouterr().out == "quiz 0 Who painted the Night Watch? It was Rembrandt\n"


def test_the_pipeline_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    leak = "Which tool would you pick to loosen a rusted bolt?"
    Path("quiz.jsonl").write_text(json.dumps({"question": leak}))
    Path("data").mkdir()
    pq.write_table(pa.table({"text": ["Nothing here.", leak]}), "data/0.parquet")
    exec(PIPELINE.replace('"piqa", ', ""), {})
    texts = [pq.read_table(folder)["text"].to_pylist() for folder in ("clean", "removed")]
    assert texts == [["Nothing here."], [leak]]

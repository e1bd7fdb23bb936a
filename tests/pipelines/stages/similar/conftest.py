import json
import random

import pyarrow.parquet as pq
import pytest

import pipelines
from support.embedding import model_files, prose, reworded
from support.needs import needs
from support.projects import Project
from support.standin import hub  # noqa: F401


class Audited(Project):
    """`web` has 20 reworded items, in rows 0, 10, 20..., and item 20 word for word in row 5."""

    def __init__(self, folder):
        super().__init__(folder)
        self.chance = chance = random.Random(0)
        self.items = [prose(chance, 3) for _ in range(40)]
        self.write("quiz.jsonl", [{"question": item} for item in self.items])
        web = [prose(chance, 5) for _ in range(200)]
        for number in range(20):
            web[10 * number] += f" é😀\n{reworded(self.items[number])}\n{prose(chance, 2)}"
        web[5] = self.items[20]
        self.web = self.source("web", web)
        self.source("wiki", [prose(chance, 5) for _ in range(100)])
        self.settings = {"repo": "someone/embedder"}
        self.tables["decontam"] = {
            "audit": ["similar"],
            "control": "wiki",
            "similar": self.settings,
        }
        self.mix("main", 4, {"web": 1, "wiki": 1})

    def scan(self, **options):
        return pipelines.scan(**{"recipe": self.recipe, "out": self.out, "workers": 1} | options)

    def report(self):
        return json.loads((self.out / "report/report.json").read_text())

    def close(self):
        hits = pq.ParquetFile(self.out / "report/hits.parquet").read().to_pylist()
        return [hit for hit in hits if hit["rule"] == "similar"]

    def entries(self):
        return {path: path.stat().st_ino for path in self.out.glob("cache/similar/*/*")}


@pytest.fixture
def project(tmp_path, hub):  # noqa: F811
    needs(module="onnxruntime")
    made = Audited(tmp_path)
    made.commit = hub.add("someone/embedder", model_files(), kind="model")
    return made

"""Random changes in the middle of a training, judged by a plain reference.

The reference works out which rows each recipe keeps, from the rows themselves. It then follows the
documents that the steps serve, and objects to any that is removed, skipped or repeated.
"""

import random
import string
from dataclasses import dataclass, field

import pytest

import pipelines
from pipelines._stages.tokens.encoder import open_json
from shards import Feed
from support.chats import with_chats

pytestmark = pytest.mark.filterwarnings("ignore::pipelines.CleanmixWarning")

SOURCES = ("web", "math", "chat")


class Corpus:
    """The project's files as plain rows, and the changes that a user might make."""

    def __init__(self, project, seed):
        self.project, self.rng, self.files, self.questions = project, random.Random(seed), {}, []
        with_chats(project, [], template="plain")
        project.tables["batch"] = {"rows": 4, "seq_len": self.rng.choice([48, 96])}
        project.tables["mixes"], project.tables["sources"] = {}, {}
        (project.folder / "chat/000.jsonl").unlink()
        for name in SOURCES:
            table = project.tables["sources"][name] = {
                "files": f"{name}/*.jsonl",
                "max_epochs": 999,
            }
            table |= {"messages": "messages"} if name == "chat" else {}
            table |= {"pack": True} if name == "math" and self.rng.random() < 0.7 else {}
            table |= {"validation_documents": 2} if self.rng.random() < 0.6 else {}
            for _ in range(self.rng.choice([3, 4, 10])):
                self.add_file(name)

    def words(self, count):
        return " ".join(
            "".join(self.rng.choices(string.ascii_lowercase, k=3)) for _ in range(count)
        )

    def rows_of(self, source):
        own = {name: rows for name, rows in self.files.items() if name.startswith(source)}
        return {(name, n): row for name, rows in own.items() for n, row in enumerate(rows)}

    def add_file(self, source):
        """A conversation always fits in a row. Some texts are longer than two, some are copies."""
        known = [row["text"] for row in self.rows_of(source).values()]
        lengths = [2, 3] if source == "chat" else [2, 3, 5, 8, 15, 15, 45]
        rows = []
        for _ in range(self.rng.randint(3, 6)):
            is_copy = known and self.rng.random() < 0.15
            text = self.rng.choice(known) if is_copy else self.words(self.rng.choice(lengths))
            turns = [{"role": "user", "content": text[:3]}, {"role": "assistant", "content": text}]
            rows.append({"text": text, "grade": self.rng.randint(0, 9), "messages": turns})
        self.files[name := f"{source}/{self.words(1)}.jsonl"] = rows
        self.project.write(name, rows)

    def change(self):
        rng, tables, source = self.rng, self.project.tables, self.rng.choice(SOURCES)
        table = tables["sources"][source]
        match rng.choice(["eval", "where", "reject", "replace", "add", "remove", "dedup", "seed"]):
            case "eval":
                long = [row["text"] for rows in self.files.values() for row in rows]
                long = sorted({text for text in long if len(text.split()) == 15})
                self.questions += (new := rng.sample(long, min(3, len(long))))
                self.project.write(name := f"{self.words(1)}.jsonl", [{"q": each} for each in new])
                tables["evals"][name[:3]] = {"files": name, "question": "{q}"}
            case "where":
                table["where"] = {"grade": {"min": rng.randint(0, 3)}}
            case "reject" if source != "chat":
                table["prepare"] = [{"use": "reject", "pattern": "^[a-d]"}]
            case "replace" if source != "chat":
                table["prepare"] = [{"use": "replace", "pattern": "$", "with": "!!"}]
            case "remove" if len(own := sorted({name for name, _ in self.rows_of(source)})) > 2:
                del self.files[name := rng.choice(own)]
                (self.project.folder / name).unlink()
            case "dedup":
                tables["dedup"] = [{"sources": [each], "rule": "exact"} for each in SOURCES]
            case "seed":
                tables["seed"] = rng.randint(1, 99)
            case _:
                self.add_file(source)

    def kept(self, source, held_out):
        """By file and row: the text, and what tells the document from others."""
        table, found = self.project.tables["sources"][source], {}
        (step,) = table.get("prepare", [{}])
        for place, row in self.rows_of(source).items():
            text = row["text"]
            if (
                row["grade"] >= table.get("where", {"grade": {"min": 0}})["grade"]["min"]
                and not (step.get("use") == "reject" and text[0] in "abcd")
                and text not in self.questions
                and place not in held_out
            ):
                key = text if "dedup" in self.project.tables else place
                found[place] = text + step.get("with", ""), key
        return found


@dataclass
class Reference:
    """One source's documents so far, by file and row."""

    epoch: int = 0
    in_epoch: set = field(default_factory=set)
    ever: set = field(default_factory=set)

    def serve(self, place, epoch, kept):
        def keys(places):
            return {kept[each][1] for each in places if each in kept}

        assert place in kept, "a removed document is served"
        if epoch != self.epoch:
            assert (epoch, keys(self.in_epoch)) == (self.epoch + 1, keys(kept)), "one is skipped"
            self.epoch, self.in_epoch = epoch, set()
        assert kept[place][1] not in keys(self.in_epoch), "one is repeated within an epoch"
        if place in self.ever:
            assert keys(self.ever) == keys(kept), "one is repeated before another was ever served"
        self.in_epoch.add(place)
        self.ever.add(place)


def validation_texts(feed):
    decode = open_json(feed.folder / "tokenizer.json", feed.eos, None).decode
    return {name: [*map(decode, own)] for name, own in feed.validation_documents().items()}


def follow(project, mix, steps, kept, references):
    """Gives the step at which each text began, for those that were served to their end."""
    began, whole = {}, {}
    for step in steps:
        for row in pipelines.inspect(mix, step=step, out=project.out).rows:
            is_packed = project.tables["sources"][row.source].get("pack") or row.source == "chat"
            for each in row.documents:
                if each.stop == 1 and not is_packed:
                    continue  # only the token that the row shares with the one before it
                text = kept[row.source][each.file, each.row][0]
                shown = each.text.removesuffix("<|endoftext|>")
                assert text in shown if row.source == "chat" else shown in text
                if each.offset == 0 and (
                    each.start or is_packed or not references[row.source].ever
                ):
                    references[row.source].serve(
                        (each.file, each.row), each.epoch, kept[row.source]
                    )
                    began[text] = step
                if shown != each.text and text in began:
                    whole.setdefault(text.removesuffix("!!"), began[text])
    return whole


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 7))]
)
def test_a_training_goes_on_as_the_reference_says(project, small_windows, sizes, seed):
    sizes(_RECORDS_AT_ONCE=7)
    corpus, references = Corpus(project, seed), {name: Reference() for name in SOURCES}
    rng, mixes = corpus.rng, project.tables["mixes"]
    trained, frozen, served, state, after = [], {}, {}, None, {}
    for name in ("first", "second", "third"):
        shares = {source: rng.choice([0, 1, 1, 3]) for source in SOURCES}
        shares[rng.choice(SOURCES)] += 1
        steps = rng.choice([3, 8, 14])
        project.mix(name, steps, shares, seq_len=rng.choice([48, 96]), **after)
        project.run(name)
        assert {each: project.files(each) for each in frozen} == frozen

        feed = Feed(project.out / name)
        if state:
            feed.load_state_dict(state)
        else:
            validation = validation_texts(feed)
            held_out = {
                place
                for source, own in validation.items()
                for place, row in corpus.rows_of(source).items()
                if any(row["text"] in text for text in own)
            }
            held_texts = {corpus.files[file][row]["text"] for file, row in held_out}
        assert validation_texts(feed) == validation
        assert [feed.batch(n).tokens.tolist() for n in range(len(trained))] == trained

        first, taken = len(trained), rng.randint(1, steps)
        for batch in feed:
            assert batch.step == len(trained)
            trained.append(batch.tokens.tolist())
            state = feed.state_dict()
            if len(trained) == first + taken:
                break
        kept = {}
        for source in SOURCES:
            copies = {p for p, row in corpus.rows_of(source).items() if row["text"] in held_texts}
            kept[source] = corpus.kept(source, copies)

        leaked = {text: step for text, step in served.items() if text in corpus.questions}
        held = [each for each in project.findings(name)["held"] if each["leak"]]
        assert len({(each["eval"], each["item"]) for each in held}) >= len(leaked)
        checks = {
            c.name: c.status for c in pipelines.verify(name, out=project.out, workers=1).checks
        }
        if (overlap := checks.pop("overlap")) == "passed":
            assert not leaked and not held
        assert overlap == "passed" or corpus.questions
        assert set(checks.values()) == {"passed"}

        served = follow(project, name, range(first, first + taken), kept, references) | served
        frozen[name], after = project.files(name), {"after": name, "after_step": taken}
        mixes[name]["frozen"] = True
        for _ in range(rng.randint(1, 3)):
            corpus.change()

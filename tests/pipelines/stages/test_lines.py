"""With `text = "{line}"`, a match is followed across line ends."""

import gzip
import random
import re
import textwrap

import pytest

import pipelines

QUESTION = (
    "A lighthouse keeper climbs 120 steps every evening and polishes the great lantern twice "
    "before midnight while her brother counts passing trawlers"
)


def kept_lines(folder, files, name="{}.txt", pack=bytes):
    (folder / "quiz.txt").write_text(QUESTION)
    paths = [folder / name.format(number) for number in range(len(files))]
    for path, text in zip(paths, files, strict=True):
        path.write_bytes(pack(text.encode()))
    pipelines.scan(
        [*map(str, paths)],
        evals=[str(folder / "quiz.txt")],
        text="{line}",
        keep=folder / "clean",
        out=folder / "out",
        workers=1,
    )
    copies = [(folder / "clean" / path.name).read_bytes() for path in paths]
    copies = copies if pack is bytes else map(gzip.decompress, copies)
    return [line for copy in copies for line in copy.decode().splitlines() if line]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "pack"), [("{}.txt", bytes), ("{}.txt.gz", gzip.compress)])
def test_exactly_the_lines_that_a_match_touches_go(tmp_path, sizes, name, pack):
    sizes(BLOCK_BYTES=3000)
    rng = random.Random(0)
    copies = [QUESTION, QUESTION.replace("120", "ninety nine").replace("twice", "once")]
    parts = (f"{'café ' * rng.randrange(60)}{rng.choice(copies)} " for _ in range(100))
    text = textwrap.fill("".join(parts), 40).replace("lantern\n", "lan-\ntern\n")
    touched = [found.span() for found in re.finditer(r"(?s)\bA\s.*?trawlers", text)]
    lines = re.finditer(".+", text)
    clean = [m[0] for m in lines if not any(a < m.end() and m.start() < b for a, b in touched)]
    assert len(touched) == 100 and kept_lines(tmp_path, [text], name, pack) == clean


def test_no_match_runs_from_one_file_into_the_next(tmp_path):
    halves = [*QUESTION.partition(" the great")[::2]]
    assert kept_lines(tmp_path, halves) == halves

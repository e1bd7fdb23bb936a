"""A user's function, or a datatrove filter or formatter, as an edit.

What it gives must not depend on the worker that has the unit. So a class is made anew for each
unit, and chance is seeded from the recipe's seed and the unit's own first document.
"""

import functools
import glob
import inspect
import json
import re
import reprlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_intdigest, xxh3_128_digest

from decontam._arrays import from_bytes
from pipelines._errors import CleanmixError
from pipelines._protocols import Special
from pipelines._read.documents import Documents, RowError, bytes_of
from pipelines._read.special import MARK, Parted, mark
from pipelines._recipe.model import Recipe
from pipelines._recipe.prepare import CodeStep
from pipelines._runtime.keys import hash_file, key_of, salt_of
from pipelines._runtime.user_code import Code, blamed, find_code, load_code, running, seeded_with
from pipelines._runtime.watch import record
from pipelines._stages.basics import GIVEN
from pipelines._stages.prepare.filters import settled

# A function sees each special token as one private-use character, from the last plane.
_STAND_INS = range(0x10FFFD, 0xFFFFF, -1)
_STAND_IN = re.compile(b"\xf4...", re.DOTALL)


@dataclass(frozen=True)
class OwnCode:
    fate: str
    step: CodeStep
    code: Code
    files: tuple[Path, ...]
    digest: str  # of the code and the files
    seed: int

    @property
    def key(self) -> str:
        return key_of(self.fate, self.step, self.digest, self.seed)

    def apply(self, documents: Documents) -> Documents:
        if not len(documents.rows):
            return documents
        first = xxh3_64_intdigest(documents.exact[0].as_py()), int(documents.rows[0])
        seed = salt_of(self.seed, self.fate, self.step.arguments.get("seed"), first) >> 32
        named = _load(self.code, self.files, self.digest)
        documents = self._with_given(documents, is_function=not inspect.isclass(named))
        with seeded_with(seed):
            if inspect.isclass(named):
                return settled(self._with_class(named, seed, documents), self.fate)
            return settled(self._with_function(named, documents), self.fate)

    def _with_given(self, documents: Documents, *, is_function: bool) -> Documents:
        """Note a hash of all that the code is given for each document.

        A class only cleans a text. A function may make anything of it and of its row.
        """
        given = documents.beside.get(GIVEN) or map(xxh3_128_digest, documents.exact.to_pylist())
        if is_function:
            key, rows = key_of(self.step, self.digest), self._rows(documents)
            given = map(
                xxh3_128_digest, (f"{key}{each}".encode() for each in zip(given, rows, strict=True))
            )
        return replace(documents, beside={**documents.beside, GIVEN: list(given)})

    def _with_function(self, function: Callable[..., Any], documents: Documents) -> Documents:
        self._require_function(function)
        rows = self._rows(documents)
        texts, marks = _with_stand_ins(documents, rows)
        results: list[object] = []
        with self._blamed(lambda: documents.rows[len(results)]):
            for text, row in zip(texts, rows, strict=True):
                results.append(function(text, row))
        exact = list(map(self._bytes, results, numbers := documents.rows.tolist()))
        if marks:
            for text, result, number in zip(texts, results, numbers, strict=True):
                if result and isinstance(result, str):
                    self._require_tokens(text.encode(), result.encode(), marks, number)
            exact = [_STAND_IN.sub(lambda at: marks.get(at[0], at[0]), each) for each in exact]
        has_marks = any(MARK in each for each in exact)
        return documents.rewritten(from_bytes(exact), has_marks=has_marks)

    def _require_function(self, function: Callable[..., Any]) -> None:
        if unknown := next(iter(self.step.arguments), None):
            raise CleanmixError(
                f"{self.step.use} is a function, so its step takes only `columns` and `files`. "
                f"Remove `{unknown}`."
            )
        if inspect.iscoroutinefunction(function) or not _takes_two_arguments(function):
            name = self.step.use.partition(":")[2]
            raise CleanmixError(
                f"{self.step.use} is called with a text and its row. Start it with "
                f"`def {name}(text, row):`."
            )

    def _with_class(self, kind: type, seed: int, documents: Documents) -> Documents:
        # Importing datatrove takes a second, which only a recipe that names a class should pay.
        from datatrove.pipeline.filters.base_filter import BaseFilter
        from datatrove.pipeline.formatters.base import BaseFormatter

        if not issubclass(kind, BaseFilter | BaseFormatter):
            raise CleanmixError(
                f"{self.step.use} is a class, but no datatrove filter or formatter. Derive it from "
                "BaseFilter or BaseFormatter, or write a function of a text and its row."
            )
        made_by = inspect.getattr_static(kind, "__init__")
        seeded = {"seed": seed} if "seed" in inspect.getfullargspec(made_by).args else {}
        with blamed(self.code, f"Making {self.step.use}"):
            block = kind(**self.step.arguments | seeded)
        edit = self._filtered if issubclass(kind, BaseFilter) else self._formatted
        return edit(block, documents)

    def _filtered(self, block: Any, documents: Documents) -> Documents:
        """A filter may change the text of what it keeps, as C4's does."""
        from datatrove.data import Document

        numbers, texts = documents.rows.tolist(), documents.text.to_pylist()
        given = [
            Document(text, str(number), metadata=row)
            for text, number, row in zip(texts, numbers, self._rows(documents), strict=True)
        ]
        verdicts: list[Any] = []
        with self._blamed(lambda: numbers[min(len(verdicts), len(numbers) - 1)]):
            for first in range(0, len(given), block.batch_size):
                some = given[first : first + block.batch_size]
                verdicts += [v for _, v in zip(some, block.filter_batch(some), strict=True)]
        exact, reasons = documents.exact.to_pylist(), dict(documents.reasons)
        for at, (number, verdict) in enumerate(zip(numbers, verdicts, strict=True)):
            keeps, reason = verdict if isinstance(verdict, tuple) else (verdict, None)
            if not keeps:
                exact[at] = b""
                reasons |= {number: str(reason)} if reason else {}
            elif given[at].text != texts[at]:
                if MARK in exact[at]:
                    raise RowError(
                        number,
                        f"{self.step.use} changed the text, which would lose its special tokens. "
                        "Use a filter that only keeps or removes, a formatter or a function.",
                    )
                exact[at] = self._encoded(given[at].text, number)
        return replace(documents.rewritten(from_bytes(exact)), reasons=reasons)

    def _formatted(self, block: Any, documents: Documents) -> Documents:
        """Works between the special tokens."""
        parted = Parted.of(documents.exact)
        numbers, results = documents.rows[parted.owners].tolist(), list[object]()
        with self._blamed(lambda: numbers[len(results)]):
            for text in parted.plain.to_pylist():
                results.append(text and block.format(text))
        plain = from_bytes(list(map(self._encoded, results, numbers)))
        return documents.rewritten(replace(parted, plain=plain).marked())

    def _rows(self, documents: Documents) -> list[dict[str, Any]]:
        columns = {name: documents.beside[name] for name in self.step.columns}
        return [{n: own[at] for n, own in columns.items()} for at in range(len(documents.rows))]

    @contextmanager
    def _blamed(self, row: Callable[[], int]) -> Iterator[None]:
        """`row` gives the one that is being worked on."""
        try:
            with blamed(self.code, self.step.use):
                yield
        except CleanmixError as error:
            raise RowError(int(row()), str(error)) from error.__cause__

    def _bytes(self, result: object, row: int) -> bytes:
        if result is None:
            return b""
        if isinstance(result, list) and all(isinstance(each, str | Special) for each in result):
            return b"".join(
                mark(each.token) if isinstance(each, Special) else self._encoded(each, row)
                for each in result
            )
        return self._encoded(result, row, "a str, None, or a list of str and pipelines.Special")

    def _encoded(self, text: object, row: int, wanted: str = "a str") -> bytes:
        if not isinstance(text, str):
            raise RowError(row, f"{self.step.use} gave {reprlib.repr(text)}. Return {wanted}.")
        try:
            return text.encode()
        except UnicodeEncodeError as error:
            near = ascii(text[max(error.start - 20, 0) : error.start + 20])
            raise RowError(
                row, f"{self.step.use} gave a lone surrogate, in {near}. Return valid Unicode."
            ) from None

    def _require_tokens(self, old: bytes, new: bytes, marks: dict[bytes, bytes], row: int) -> None:
        before, after = ([at for at in _STAND_IN.findall(e) if at in marks] for e in (old, new))
        if before != after:
            raise RowError(
                row,
                f"{self.step.use} lost or moved a special token. It sees each as one private-use "
                "character, and must keep those. If you mean to change them, return a list.",
            )


def own_code(fate: str, step: CodeStep, recipe: Recipe, cache: Path | None) -> OwnCode:
    """Runs none of it."""
    library = version("datatrove") if step.use.startswith("datatrove.") else None
    code = find_code(step.use, [recipe.folder], library)
    code = code.with_notes(recipe.folder, cache) if cache else code
    found: dict[str, Path] = {}
    for pattern in step.files:
        whole = str(Path(pattern).expanduser())
        names = glob.glob(whole, root_dir=recipe.folder, recursive=True)  # noqa: PTH207
        paths = {name: (recipe.folder / name).absolute() for name in sorted(names)}
        if not (files := {name: path for name, path in paths.items() if path.is_file()}):
            raise CleanmixError(
                f"{recipe.path}: the step {step.use} has {pattern!r} in its `files`, and there is "
                "no such file. Name it by its path from the recipe's folder."
            )
        found |= files
    digest = key_of(code.digest, {name: hash_file(path) for name, path in found.items()})
    return OwnCode(fate, step, code, tuple(found.values()), digest, recipe.seed)


def _takes_two_arguments(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function, follow_wrapped=False).bind("text", {})
    except TypeError:
        return False
    except ValueError:
        pass  # A compiled function may not tell, and then its call will.
    return True


@functools.lru_cache(maxsize=256)
def _load(code: Code, files: tuple[Path, ...], digest: str) -> Callable[..., Any]:
    """Anew for another digest, because a module may read its `files` as it is imported."""
    with running(code):
        for path in files:
            record(path, "read")
    return load_code(code)


def _with_stand_ins(
    documents: Documents, rows: Sequence[dict[str, Any]]
) -> tuple[list[str], dict[bytes, bytes]]:
    """The texts for a function, and the marked token that each stand-in is for."""
    if documents.marked is None:
        return documents.text.to_pylist(), {}
    parted = Parted.of(documents.marked)
    values = json.dumps(rows, ensure_ascii=False, default=str).encode(errors="replace")
    taken = {*_STAND_IN.findall(bytes_of(documents.text)), *_STAND_IN.findall(values)}
    free = (each for each in map(chr, _STAND_INS) if each.encode() not in taken)
    tokens = dict(zip(free, parted.distinct_tokens, strict=False))
    if len(tokens) < len(parted.distinct_tokens):
        raise CleanmixError(
            "A function sees special tokens as private-use characters, and these documents leave "
            "none free. Remove them with a `replace` step before it."
        )
    marks = {stand_in.encode(): mark(token) for stand_in, token in tokens.items()}
    return parted.spelled(list(tokens)).to_pylist(), marks

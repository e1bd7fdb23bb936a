"""The index of eval items, and the scan of documents against it.

An index is read-only arrays, so threads can share one and processes can map one. A scan takes
memory for one batch of documents, and for the hits.
"""

import dataclasses
import json
import typing
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from decontam._arrays import marked
from decontam._errors import DecontamError
from decontam._items import Item
from decontam._rules import INDEX_VERSION, MAX_N, Rules
from decontam._scan import limits
from decontam._scan.altered import AlteredSearch, build_altered, match_altered
from decontam._scan.bank import Bank, build_strings, unchecked_items
from decontam._scan.batches import Texts, versions
from decontam._scan.grams import match_grams
from decontam._scan.grams_build import MASKED, GramSearch, build_grams, group_rules
from decontam._scan.result import (
    NO_MATCHES,
    BatchHits,
    Scan,
    busiest,
    drops,
    gather,
    joined,
    place_matches,
)
from decontam._scan.short import match_short
from decontam._scan.short_build import ShortSearch, build_short, longest_match
from decontam._scan.vocabulary import Vocabulary
from decontam._scan.whole import Questions, build_questions, cover_whole_questions
from decontam._scan.windows import find_windows
from decontam._words.fold import Folding, build_folding
from decontam._words.hashes import Reading, read
from decontam._words.native import Array, frozen

_DEFAULT_RULES = Rules()
_RECORDS = {"folding": Folding, "vocabulary": Vocabulary, "bank": Bank, "questions": Questions}
_SEARCHES = {"short": ShortSearch, "altered": AlteredSearch}  # stored if their rule is in use

_Record = TypeVar("_Record")


class Index:
    """Eval sets by name, ready to be looked for under `rules`. The rule "similar" is left out.

    `unchecked` lists, for each eval set, the items whose copies no `drop` rule would find. Hits of
    the eval sets named in `audit_only` drop nothing.
    """

    rules: Rules
    audit_only: tuple[str, ...]
    unchecked: dict[str, tuple[int, ...]]

    def __init__(
        self,
        evals: Mapping[str, Sequence[Item]],
        rules: Rules = _DEFAULT_RULES,
        *,
        audit_only: Collection[str] = (),
    ) -> None:
        if not isinstance(rules, Rules):
            raise DecontamError(f"rules is {rules!r:.80}. Give a decontam.Rules.")
        ordered = _checked(evals)
        self.rules = rules
        self.audit_only = _checked_names(audit_only, ordered)
        self._sizes = {name: len(items) for name, items in ordered.items()}
        self._folding = build_folding(rules.words)
        strings = build_strings(ordered, self._folding)
        self._vocabulary, self._bank = strings.vocabulary, strings.bank
        self._questions = build_questions(strings)

        self._grams: list[GramSearch] = []
        matchable: dict[int, Array] = {}
        for kind, places in group_rules(rules):
            search, pieces = build_grams(strings, kind, places)
            self._grams.append(search)
            matchable |= pieces
        self._short: ShortSearch | None = None
        if "short" in rules.names:
            self._short, matchable[rules.names.index("short")] = build_short(strings, rules)
        self._altered: AlteredSearch | None = None
        if "altered" in rules.names:
            place = rules.names.index("altered")
            self._altered, matchable[place] = build_altered(strings, place)

        missed = unchecked_items(strings, [matchable[place] for place in range(len(rules.drop))])
        parts = dict(
            zip(ordered, np.split(missed, np.cumsum([*self._sizes.values()])), strict=False)
        )
        self.unchecked = {name: tuple(np.flatnonzero(parts[name]).tolist()) for name in evals}

    def scan(self, texts: Texts) -> Scan:
        """Scan a list of texts or an Arrow column of them. A null is an empty document."""
        try:
            scan = self._scan(texts, limits.MAX_HITS)
        except limits.TooManyHitsError as error:
            raise DecontamError(
                f"One call of the scan found more than {limits.MAX_HITS:,} hits, which is the "
                "limit. Many items probably share a phrase, such as an instruction, with many "
                f"documents, such as number {error.document:,}. Leave it out of the items, raise "
                "N, or scan fewer documents in one call."
            ) from None
        plain = {"eval": pa.string(), "rule": pa.string()}
        schema = pa.schema(
            (each.name, plain.get(each.name, each.type)) for each in scan.hits.schema
        )
        return dataclasses.replace(scan, hits=scan.hits.cast(schema))

    def _scan(self, texts: Texts, most: int) -> Scan:
        counts: list[Array] = []
        found: list[BatchHits] = []
        hits, touched = 0, set[int]()
        reach = max(MAX_N, longest_match(self._short) if self._short else 0)
        for version in versions(texts, reach if self.rules.words == "unicode" else None, touched):
            reading = read(self._folding, version.documents)
            try:
                matches, noticed = self._match(reading, most - hits)
            except limits.TooManyHitsError as error:
                if version.is_excerpt:  # its matches may be false, so the whole documents decide
                    touched.update(version.numbers.tolist())
                    continue
                if 2 * hits <= most:
                    raise limits.TooManyHitsError(int(version.numbers[error.document])) from None
                # Most of the hits came from earlier batches, so the document to blame is in those.
                runs, worst = max(found, key=lambda each: len(each.hits["run"]))
                raise limits.TooManyHitsError(busiest(runs["document"][worst["run"]])) from None
            touched.update(version.numbers[noticed].tolist())
            if len(matches) and not version.is_excerpt:
                found.append(place_matches(matches, version, reading))
                hits += len(matches)
            if not version.steps:
                counts.append(np.diff(reading.words.bounds))
            # Freed now, so that the next batch gets memory that is still in the processor's cache.
            del reading, matches
        return gather(counts, found, self._sizes, self.rules, self.audit_only)

    def _match(self, reading: Reading, room: int) -> tuple[Array, Array]:
        """The matches, and which documents have one, or a run from which `altered` could start."""
        found, vocabulary, bank = NO_MATCHES, self._vocabulary, self._bank
        for search in self._grams:
            matches = match_grams(search, vocabulary, bank, reading, room - len(found))
            if len(matches):
                tables = self._questions, vocabulary, bank
                cover_whole_questions(matches, *tables, reading.words, search.rules.kind == MASKED)
            found = joined([found, matches])
        if self._short:
            found = joined(
                [found, match_short(self._short, vocabulary, reading, room - len(found))]
            )
        noticed = marked(found["document"], len(reading.words.bounds) - 1)
        if self._altered:  # last, since it leaves out what the others drop
            dropping = drops(found["rule"], found["coverage"], self.rules)
            known = (found["document"] << 32 | found["item"])[dropping]
            runs = find_windows(self._altered.windows, reading.without_numbers)
            noticed[runs["document"]] = True
            matches = match_altered(
                self._altered, vocabulary, bank, reading, runs, known, room - len(found)
            )
            found = joined([found, matches])
        return found, noticed

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name!r}: {size:,} items" for name, size in self._sizes.items())
        return f"<Index of {sizes}; {self.rules}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return index_from_arrays, (index_arrays(self),)


def index_arrays(index: Index) -> dict[str, Array]:
    """The whole index as flat arrays, to store."""
    rules = dataclasses.asdict(index.rules)
    header = [INDEX_VERSION, rules, index._sizes, index.unchecked, *index.audit_only]
    arrays = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    for name in _RECORDS | _SEARCHES:
        arrays.update(_flatten(name, getattr(index, f"_{name}")))
    for number, search in enumerate(index._grams):
        arrays.update(_flatten(f"grams{number}", search))
    return arrays


def index_from_arrays(arrays: Mapping[str, Array]) -> Index:
    """The index that `index_arrays` gave these. It copies none, so they may be mapped files."""
    version, *header = json.loads(arrays["header"].tobytes())
    if version != INDEX_VERSION:
        raise DecontamError("This index is from another version of cleanmix. Build it again.")
    index = Index.__new__(Index)
    rules, index._sizes, unchecked, *audit_only = header
    index.rules, index.audit_only = Rules(**rules), tuple(audit_only)
    index.unchecked = {name: tuple(items) for name, items in unchecked.items()}
    for name, kind in (_RECORDS | _SEARCHES).items():
        is_stored = name in _RECORDS or name in index.rules.names
        setattr(index, f"_{name}", _restore(name, kind, arrays) if is_stored else None)
    searches = range(len(group_rules(index.rules)))
    index._grams = [_restore(f"grams{number}", GramSearch, arrays) for number in searches]
    return index


def scan_within(index: Index, texts: Texts, most: int) -> Scan:
    """`Index.scan`, but with its names in dictionaries. Raises `TooManyHitsError` past `most`."""
    return index._scan(texts, most)


def _checked(evals: Mapping[str, Sequence[Item]]) -> dict[str, list[Item]]:
    """The eval sets sorted by name, so that their order changes no result."""
    if not isinstance(evals, Mapping) or not evals or not all(isinstance(n, str) for n in evals):
        raise DecontamError('An index needs eval sets by name, such as {"quiz": [Item(...)]}.')
    ordered = {}
    for name, given in sorted(evals.items()):
        items = list(given) if isinstance(given, Iterable) else [None]
        if not items:
            raise DecontamError(
                f"The eval set {name!r} has no items, so nothing could be found. Check its files."
            )
        if not all(isinstance(item, Item) for item in items):
            raise DecontamError(f"The eval set {name!r} must be a list of decontam.Item.")
        ordered[name] = items
    return ordered


def _checked_names(names: Collection[str], evals: Collection[str]) -> tuple[str, ...]:
    if (
        isinstance(names, str)
        or not isinstance(names, Collection)
        or any(n not in evals for n in names)
    ):
        raise DecontamError(
            f"audit_only is {names!r:.80}. Give a list of names from: {', '.join(evals)}."
        )
    return tuple(name for name in evals if name in names)


def _flatten(name: str, record: Any) -> Iterator[tuple[str, Array]]:
    """Nested records of arrays under dotted names, without a copy. `_restore` undoes it."""
    for field, value in record._asdict().items() if record else ():
        if isinstance(value, tuple):
            yield from _flatten(f"{name}.{field}", value)
        else:
            yield f"{name}.{field}", np.atleast_1d(value)


def _restore(name: str, kind: type[_Record], arrays: Mapping[str, Array]) -> _Record:
    values = []
    for field, hint in typing.get_type_hints(kind).items():
        key = f"{name}.{field}"
        if hasattr(hint, "_fields"):
            values.append(_restore(key, hint, arrays))
        else:
            values.append(frozen(arrays[key]) if hint == Array else arrays[key][0])
    return kind(*values)

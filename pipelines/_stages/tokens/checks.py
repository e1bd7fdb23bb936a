"""Refuse a tokenizer that would lose a source's text, or train on special tokens as text.

`plan` and `run` make the same checks. None depends on what is in the cache.
"""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import cast
from unicodedata import category

from pipelines._errors import CleanmixError, about
from pipelines._read.documents import Documents
from pipelines._read.special import pattern_of
from pipelines._read.unit import Unit
from pipelines._recipe.model import Part, Recipe, Source
from pipelines._recipe.prepare import CodeStep, ReplaceStep
from pipelines._recipe.templates import parse_template
from pipelines._runtime.cache import Entry
from pipelines._stages.stage import Stage, Table
from pipelines._stages.tables import SourceTables
from pipelines._stages.tokens import TokensStage
from pipelines._stages.tokens.measure import Measured, measure

_MOST_LOST, _MOST_SPELLING = 0.01, 0.5
_MARKERS = (
    "`eos` and `bos` mark only the edges of documents, and are added there. Choose other ones "
    "under [tokenizer], or take them out"
)


@dataclass(frozen=True)
class MeasureStage(Stage):
    """The header that the tokens stage would give a unit, without the work of tokenizing it."""

    name, verb, takes_any_slice = "measures", "sample", False

    tokens: TokensStage

    @property
    def key(self) -> str:
        return self.tokens.key

    def run(self, documents: Documents) -> Entry:
        return Entry({}, dict(measure(documents, self.tokens.encoder_of(documents))))


def check_templates(tokens: TokensStage, recipe: Recipe, sources: Iterable[str]) -> None:
    """What can be told without reading a source. Also fails if the tokenizer does not load."""
    tokens.encoder.check()
    for name in sources:
        source = recipe.sources[name]
        if source.has_conversations:
            tokens.chats  # noqa: B018
        for number, part in enumerate(source.parts):
            with about(f"{_place(name, source, number)}.special"):
                for token in part.special:
                    tokens.encoder_for(part.special).special_id(token)
            with about(_place(name, source, number)):
                _check_template(tokens, part)
        listing = [part for part in source.parts if part.special]
        if listing and not any(map(_uses_its_list, listing)):
            raise CleanmixError(
                f"sources.{name}: its `text` spells no token of its `special`. If those in its "
                "fields should become ids, add `special_in_fields = true`. To train on them as "
                "ordinary text, add `special_in_fields = false`."
            )


def check_text(
    tokens: TokensStage, recipe: Recipe, tables: SourceTables, units: Iterable[Unit]
) -> None:
    """Judge each part of a source by those of these units that are its own."""
    name, source = tables.catalog.name, tables.catalog.spec
    parts: Sequence[Part | Source] = source.parts or [source]
    measured: list[list[Measured]] = [[] for _ in parts]
    for unit in units:
        stage = MeasureStage(tokens) if Table(unit, [tokens], tables.cache).missing() else tokens
        header = tables.computed(unit, [stage]).entry(stage.name).header
        measured[unit.part].append(cast(Measured, header))
    for number, (part, found) in enumerate(zip(parts, measured, strict=True)):
        with about(_place(name, source, number)):
            if recipe.tokenizer and not recipe.tokenizer.lossy:
                _check_loss(found)
            if part.special_in_fields is not False:
                _check_fields(found, tokens, part)


def _place(name: str, source: Source, part: int) -> str:
    return f"sources.{name}" + (f".parts[{part}]" if len(source.parts) > 1 else "")


def _share(found: Sequence[Measured], kind: str) -> float:
    counts = [each["counts"].get(kind, (0, 0)) for each in found]
    return sum(some for some, _ in counts) / (sum(whole for _, whole in counts) or 1)


def _check_loss(found: Sequence[Measured]) -> None:
    for kind in ("letters", "characters"):
        if (share := _share(found, kind)) > _MOST_LOST:
            worst = max(found, key=lambda each: each["counts"].get(kind, (0, 0))[0])
            # A mark is shown on a dotted circle, as it would otherwise sit on a space.
            shown = ("◌" * (category(each)[0] == "M") + each for each in worst["lost"])
            raise CleanmixError(
                f"the tokenizer loses {share:.1%} of the {kind} in a sample, such as "
                f"{' '.join(shown)}. It drops them or makes them its unknown token, so "
                "they do not come back from the ids. Use a tokenizer that has them, such as a "
                "byte-level BPE. To train without them, add this under [tokenizer]:\nlossy = true"
            )
    if (share := _share(found, "bytes")) > _MOST_LOST:
        raise CleanmixError(
            f"the tokenizer cuts long documents short, and so loses about {share:.0%} of the text. "
            "Turn its truncation off. To train without their ends, add this under [tokenizer]:\n"
            "lossy = true"
        )


def _check_fields(found: Sequence[Measured], tokens: TokensStage, part: Part | Source) -> None:
    if (share := _share(found, "documents")) <= _MOST_SPELLING:
        return
    spelled = list(dict.fromkeys(token for each in found for token in each["spelled"]))
    listed = part.special if isinstance(part, Part) else ()
    markers = [each for each in spelled if each in tokens.markers]
    others = [each for each in spelled if each not in markers]
    # Without a list, all special tokens become ids. A Python tokenizer cannot name its own.
    unlisted = [each for each in others if each not in (listed or tokens.special)]
    lines = ["special_in_fields = true"] if others and not part.special_in_fields else []
    lines += [f"special = {_toml([*listed, *unlisted])}"] if unlisted else []
    remedies = ["To make them ids, give it:", *lines] if lines else []
    put_in = [step.replacement for step in part.prepare if isinstance(step, ReplaceStep)]
    if any(token in text for token in others for text in put_in):
        remedies = ["A `replace` step puts in only text. For ids, use `text` or a function."]
    if others and (_has_code(part) or not lines):
        remedies.append("A function that adds one must return it as a pipelines.Special.")
    if markers:
        pattern = _toml("|".join(map(re.escape, markers)))
        step = f'{{ use = "replace", pattern = {pattern}, with = "" }}'
        remedies.append(f"{_MARKERS} of the text with this first step:\nprepare = [{step}]")
    raise CleanmixError(
        f"{share:.0%} of a sample of its documents spell {' and '.join(spelled)}, which would be "
        "trained on as ordinary text. If you want that, give it `special_in_fields = false`. "
        + "\n".join(remedies)
    )


def _check_template(tokens: TokensStage, part: Part) -> None:
    listed = part.special or (tokens.special if part.special_in_fields else ())
    own = "".join(e if isinstance(e, str) else "\0" for e in parse_template(part.text).pieces)
    plain = re.sub(pattern_of(listed), "\0", own)
    if not (spelled := tokens.encoder.special_in(plain)):
        return
    said, text = [], part.text
    if unlisted := [each for each in spelled if each not in tokens.markers]:
        said += ["For the ids, give it:", f"special = {_toml([*part.special, *unlisted])}"]
    for marker in set(spelled) - set(unlisted):
        text = text.replace(marker, "")
    if text != part.text:
        said.append(f"{_MARKERS} of the template:\ntext = {_toml(text)}")
    raise CleanmixError(
        f"its `text` spells {' and '.join(spelled)}, which would be trained on as ordinary text. "
        + "\n".join(said)
    )


def _has_code(part: Part | Source) -> bool:
    return any(isinstance(step, CodeStep) for step in part.prepare)


def _uses_its_list(part: Part) -> bool:
    spells_one = any(map(parse_template(part.text).spells, part.special))
    return _has_code(part) or spells_one or part.special_in_fields is not None


def _toml(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)

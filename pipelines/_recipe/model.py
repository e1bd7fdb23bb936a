"""The tables of a recipe and their keys, as frozen records.

Each table checks itself, and `load` checks them against each other.
"""

from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from decontam import Rules
from decontam._rules import DEFAULT_DROP
from pipelines._errors import CleanmixError
from pipelines._recipe.prepare import CodeStep, PrepareSteps
from pipelines._recipe.value_types import (
    CodeReference,
    ColumnNames,
    ConditionField,
    Count,
    Exact,
    FieldTemplate,
    Flag,
    FormatName,
    MixLength,
    Number,
    Positive,
    RecipeTable,
    RecordsPath,
    RepoName,
    RowField,
    Scalars,
    Separator,
    TemplateText,
    Text,
    Texts,
    TokenCount,
)

# Stamped on locks and builds. Raise it when an unchanged recipe would get other batches or hits.
ALGORITHM = 3


@dataclass(frozen=True)
class Adds:
    """Marks a key of a source or a part as one that adds steps. See `_stages/stage.py`."""

    module: str


Shares = dict[str, Annotated[Exact, Field(ge=0)]]
Prepare = Annotated[PrepareSteps, Adds("pipelines._stages.prepare")]
# Whether a special token that a document spells becomes its id. This edit comes before `prepare`.
InFields = Annotated[Flag | None, Adds("pipelines._stages.tokens.fields")]


class Condition(RecipeTable):
    """What `where` asks of one field: to be one of `values`, or to lie within inclusive bounds."""

    values: Scalars | None = None
    min: Number | None = None
    max: Number | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_values(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"values": given}

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        if (self.values is None) == (self.min is None and self.max is None):
            raise ValueError("give a value, a list of values, or { min = ..., max = ... }")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min ({self.min}) is above max ({self.max}), so no row can match")
        return self


class Location(RecipeTable):
    """Where files are: in a Hub dataset, or without `repo` beside the recipe."""

    repo: RepoName | None = None
    revision: Text | None = None  # None with a repo means "main"
    files: Texts = ()
    config: Text | None = None
    split: Text | None = None
    license: Text | None = None
    # What the files are, where their names and their first rows do not say. See `read_options.py`.
    format: FormatName | None = None
    columns: ColumnNames = ()
    quotes: Flag | None = None  # None: as True, unless quotation marks seem to join rows
    records: RecordsPath | None = None
    separator: Separator | None = None

    @model_validator(mode="after")
    def _is_findable(self) -> Self:
        if self.repo is None:
            if self.revision or self.config:
                raise ValueError("`revision` and `config` need a `repo`")
            if not self.files:
                raise ValueError('needs `files`, such as files = "data/*.parquet"')
        elif self.files and (self.config or self.split):
            raise ValueError("give either `files`, or `config` and `split`, but not both")
        elif not self.files and not self.split:
            raise ValueError("needs `files`, or a `split` (with `config` if the dataset has one)")
        return self


class Part(Location):
    text: FieldTemplate = "{text}"
    where: dict[ConditionField, Condition] = Field(default_factory=dict)
    order: Literal["shuffled", "listed"] = "shuffled"
    bad_rows: Literal["stop", "skip"] = "stop"
    spread: Positive | None = None  # how many files are drawn on at a time
    special: Texts = ()
    special_in_fields: InFields = None
    prepare: Prepare = ()
    # The field with a conversation's turns, in place of `text`. Its edit comes after `prepare`.
    messages: Annotated[RowField | None, Adds("pipelines._stages.train_on")] = None
    # The fields with what the model is told before the turns. False gives up such a field.
    system: RowField | Literal[False] | None = None
    tools: RowField | Literal[False] | None = None
    train_on: Annotated[Texts, Field(min_length=1)] = ("assistant",)

    @model_validator(mode="after")
    def _is_text_or_conversation(self) -> Self:
        of_text, of_turns = (
            ("text", "special", "special_in_fields"),
            ("system", "tools", "train_on"),
        )
        keys = of_text if self.messages else of_turns
        stated = [key for key in keys if getattr(self, key) != Part.model_fields[key].default]
        if stated and not self.messages:
            raise ValueError(f"`{stated[0]}` needs `messages`, the field with the turns")
        if stated:
            raise ValueError(f"the chat template lays out `messages`. Take `{stated[0]}` out")
        if self.messages and any(step.use == "split" for step in self.prepare):
            raise ValueError("a conversation is cut only between its turns. Take `split` out")
        return self


class Source(RecipeTable):
    """Parts or a generator. `load` turns a source's own `files` into its only part."""

    parts: tuple[Part, ...] = ()
    generator: Text | None = None
    license: Text | None = None
    max_epochs: Annotated[Exact, Field(gt=0)] = Decimal(1)
    validation_documents: Count = 0
    pack: Flag | None = None
    audit_only: Flag = False
    # What `[[dedup]]` compares, if not the document.
    dedup_key: Annotated[FieldTemplate | None, Adds("pipelines._stages.signatures")] = None
    # A generator's. `load` gives those of any other source to its parts.
    special_in_fields: InFields = None
    prepare: Prepare = ()

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if bool(self.parts) == bool(self.generator):
            raise ValueError("needs exactly one of `files` (or `repo`), `parts` and `generator`")
        if any(isinstance(step, CodeStep) and step.columns for step in self.prepare):
            raise ValueError("a generator has no columns. Take `columns` out of its `prepare`")
        if self.pack is False and self.has_conversations:
            raise ValueError(
                "conversations are always packed, since a row that starts inside one would lack "
                "its question. Take out `pack = false`"
            )
        return self

    @property
    def has_conversations(self) -> bool:
        return any(part.messages for part in self.parts)

    @property
    def is_packed(self) -> bool:
        return self.pack or self.has_conversations

    @property
    def licenses(self) -> tuple[str, ...]:
        stated = [part.license or self.license for part in self.parts] or [self.license]
        return tuple(dict.fromkeys(each for each in stated if each))


class EvalSet(Location):
    question: FieldTemplate
    choices: TemplateText | tuple[TemplateText, ...] = ()  # one template names a list column
    answer: TemplateText | tuple[TemplateText, ...] | None = None
    labels: TemplateText | tuple[Text, ...] = ()  # one template names a list column
    remove: tuple[Text, ...] = ()  # markers that the benchmark added to its text
    blank: Text | None = None  # marks the gap in a question that each choice fills
    audit_only: Flag = False
    allow_unchecked: Flag = False  # most items may be too short for the default rules

    @model_validator(mode="after")
    def _keys_have_a_use(self) -> Self:
        if self.labels and not (self.choices and self.answer):
            raise ValueError("`labels` needs `choices` and `answer`")
        if self.blank and not (self.choices or self.answer):
            raise ValueError("`blank` needs `choices` or `answer`, to fill it with")
        return self

    @property
    def item_fields(self) -> dict[str, str | tuple[str, ...]]:
        """The keys that say what an item is made of, for a report to cite."""
        own = self.model_dump(exclude=set(Location.model_fields))
        return {
            key: value for key, value in own.items() if value and isinstance(value, str | tuple)
        }


class TokenizerSpec(RecipeTable):
    repo: RepoName | None = None
    revision: Text | None = None
    path: Text | None = None
    python: CodeReference | None = None
    eos: Text
    bos: Text | None = None
    lossy: Flag = False  # it may lose letters, or make them unknown tokens
    chat_template: Text | None = None  # a Jinja file or "chatml", if not the tokenizer's own

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if (self.repo and self.path) or not (self.repo or self.path or self.python):
            raise ValueError('needs either a `repo` or a `path`, such as path = "tokenizer.json"')
        if self.revision and not self.repo:
            raise ValueError("`revision` needs a `repo`")
        return self


class BatchShape(RecipeTable):
    rows: Positive
    seq_len: Positive


class Similar(RecipeTable):
    """Settings of the `similar` audit rule."""

    repo: RepoName = "Xenova/all-MiniLM-L6-v2"
    revision: Text | None = None
    file: Text = "onnx/model_quantized.onnx"
    threshold: Annotated[Number, Field(ge=0.3, le=1)] = 0.81
    words: Positive = 2_000_000  # of each source


class Decontam(RecipeTable):
    drop: tuple[Text, ...] = DEFAULT_DROP
    audit: tuple[Text, ...] = ("10-gram",)
    words: Literal["unicode", "simple"] = "unicode"
    min_coverage: Annotated[Number, Field(ge=0, le=1)] = 0.0
    control: Text | None = None
    similar: Similar = Field(default_factory=Similar)

    @model_validator(mode="before")
    @classmethod
    def _defaults_give_way(cls, given: Any) -> Any:
        # Dropping on 10-grams must not clash with the default of auditing them.
        if isinstance(given, dict) and "audit" not in given:
            drop = given.get("drop", ())
            if isinstance(drop, list | tuple) and "10-gram" in drop:
                return {**given, "audit": ()}
        return given

    @model_validator(mode="after")
    def _rules_exist(self) -> Self:
        self.rules  # noqa: B018
        return self

    @property
    def rules(self) -> Rules:
        return Rules(self.drop, self.audit, self.words, float(self.min_coverage))


class Dedup(RecipeTable):
    sources: Annotated[tuple[Text, ...], Field(min_length=1)]  # an earlier one keeps the copy
    rule: Literal["exact", "near"]
    against: tuple[Text, ...] = ()  # read whole, and only to keep their copies out of `sources`


class MixSpec(RecipeTable):
    shares: Shares | None = None  # None keeps those of `after`
    steps: Positive | None = None
    tokens: MixLength | None = None
    rows: Positive | None = None
    seq_len: Positive | None = None
    after: Text | None = None
    after_step: Positive | None = None
    ramp_steps: Count = 0
    frozen: Flag = False

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.steps is None) == (self.tokens is None):
            raise ValueError('needs either `steps` or `tokens`, such as tokens = "7.1B"')
        if self.shares is None and self.after is None:
            raise ValueError("needs `shares`, or `after` to keep those of an earlier mix")
        if self.shares is not None and not any(self.shares.values()):
            raise ValueError("`shares` needs at least one source with a share above 0")
        if self.after is None and (self.after_step or self.ramp_steps):
            raise ValueError("`after_step` and `ramp_steps` need `after`, the earlier mix")
        return self


class SweepSpec(RecipeTable):
    like: Text
    runs: Annotated[Positive, Field(le=10_000)]
    also: tuple[Shares, ...] = ()
    # Each run's, as for a mix.
    steps: Positive | None = None
    tokens: TokenCount | None = None
    rows: Positive | None = None
    seq_len: Positive | None = None
    after: Text | None = None
    after_step: Positive | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.steps is None) == (self.tokens is None):
            raise ValueError('needs either `steps` or `tokens`, such as tokens = "20M"')
        if self.after_step and not self.after:
            raise ValueError("`after_step` needs `after`, the earlier mix")
        if not all(any(shares.values()) for shares in self.also):
            raise ValueError("each table of `also` needs a source with a share above 0")
        return self

    def as_mix(self, shares: dict[str, Decimal]) -> MixSpec:
        return MixSpec(shares=shares, **self.model_dump(exclude={"like", "runs", "also"}))


class Written(RecipeTable):
    """What a user writes."""

    seed: Annotated[Count, Field(lt=2**63)] = 0
    tokenizer: TokenizerSpec | None = None
    batch: BatchShape | None = None
    sources: dict[Text, Source] = Field(default_factory=dict)
    evals: dict[Text, EvalSet] = Field(default_factory=dict)
    decontam: Decontam = Field(default_factory=Decontam)
    dedup: tuple[Dedup, ...] = ()
    mixes: dict[Text, MixSpec] = Field(default_factory=dict)
    sweeps: dict[Text, SweepSpec] = Field(default_factory=dict)


class Recipe(Written):
    """What a user wrote, with where it was and what it was read with."""

    path: Path
    presets: dict[str, dict[str, Any]] = Field(default_factory=dict)  # those used, unmodified
    algorithm: int = ALGORITHM  # the stamp in its lock
    # The TOML of the recipe and of its table in the lock, as they were when it was pinned.
    given: dict[str, Any] = Field(default_factory=dict, exclude=True, repr=False)
    locked: dict[str, Any] = Field(default_factory=dict, exclude=True, repr=False)
    scans_whole_rows: bool = False  # `scan --keep` copies every column, and so must scan them all

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def always_read(self) -> list[str]:
        """The sources that every mix reads, share or not: for validation, or as the control."""
        sources, control = self.sources.items(), self.decontam.control
        return [name for name, each in sources if each.validation_documents or name == control]

    @property
    def frozen(self) -> list[str]:
        return [name for name, mix in self.mixes.items() if mix.frozen]

    @cached_property
    def shares(self) -> dict[str, dict[str, Decimal]]:
        """Each mix's as written: in the mix, or else in the nearest one before it."""
        before = {name: [mix.after] if mix.after else [] for name, mix in self.mixes.items()}
        shares: dict[str, dict[str, Decimal]] = {}
        for name in TopologicalSorter(before).static_order():
            shares[name] = self.mixes[name].shares or shares[before[name][0]]
        return shares

    def with_steps(self, mix: str, steps: int) -> "Recipe":
        """For a mix with `tokens = "max"`, once its length is known."""
        known = self.mixes[mix].model_copy(update={"steps": steps})
        return self.model_copy(update={"mixes": self.mixes | {mix: known}})

    def with_runs(self) -> "Recipe":
        """With a mix in place of each sweep: its first run, which has the shares of `like`."""
        runs = {name: each.as_mix(self.shares[each.like]) for name, each in self.sweeps.items()}
        tables = {name: getattr(self, name) for name in Recipe.model_fields}
        tables |= {"mixes": self.mixes | runs, "sweeps": {}}
        return Recipe.model_construct(**tables)

    def group_of(self, source: str) -> Dedup | None:
        return next((group for group in self.dedup if source in group.sources), None)

    def against(self, sources: Collection[str]) -> list[str]:
        """What the groups of these sources are compared against."""
        groups = (group for group in self.dedup if set(group.sources) & set(sources))
        return list(dict.fromkeys(name for group in groups for name in group.against))

    def require_trust(self, code: str, trust_code: bool) -> None:
        if not trust_code:
            raise CleanmixError(
                f"{self.path} runs the Python code {code}. Read it, then pass --trust-code."
            )

"""The checks that need more than one of a recipe's tables."""

import re
from collections.abc import Iterator
from decimal import Decimal

from pipelines._errors import CleanmixError, suggest, warn
from pipelines._recipe.chain import SizedMix, sized
from pipelines._recipe.model import Recipe
from shards._schedule import MAX_ROWS, MAX_SOURCES, MAX_STEPS

MAX_BATCH_TOKENS = 2**27
_RESERVED = ("cache", "pilot", "report")


def cross_check(recipe: Recipe) -> list[str]:
    problems = [*_unknown_names(recipe), *_mix_names(recipe), *_missing_tables(recipe)]
    if not problems:
        problems = [*_loops(recipe)]
        problems += [each for name in recipe.mixes for each in size_problems(sized(recipe, name))]
        problems += _late_branches(recipe)
    if not problems:
        _warn_of_near_sums(recipe)
    return problems


def size_problems(mix: SizedMix) -> Iterator[str]:
    for what, value, limit in (
        ("steps", mix.steps, MAX_STEPS),
        ("rows in a batch", mix.rows, MAX_ROWS),
        ("tokens in a batch", mix.rows * mix.seq_len, MAX_BATCH_TOKENS),
        ("sources", len(mix.shares), MAX_SOURCES),
    ):
        if value > limit:
            yield f"mixes.{mix.name}: has {value:,} {what}; the limit is {limit:,}."
    if mix.ramp_steps > mix.steps:
        yield (
            f"mixes.{mix.name}.ramp_steps: {mix.ramp_steps:,} is more than "
            f"the mix's {mix.steps:,} steps."
        )


def require_evals(recipe: Recipe) -> None:
    if not recipe.evals and recipe.decontam.drop:
        raise CleanmixError(
            f"{recipe.path} names no eval set, so nothing would be removed. Add one, such as "
            "[evals.piqa], or say that you mean it with `drop = []` under [decontam]."
        )


def _unknown_names(recipe: Recipe) -> Iterator[str]:
    for name, mix in recipe.mixes.items():
        for source in mix.shares:
            if source not in recipe.sources:
                hint = suggest(source, recipe.sources)
                yield f"mixes.{name}.shares: there is no source {source!r}. {hint}"
        if mix.after and mix.after not in recipe.mixes:
            hint = suggest(mix.after, (other for other in recipe.mixes if other != name))
            yield f"mixes.{name}.after: there is no mix {mix.after!r}. {hint}"
    control = recipe.decontam.control
    if control and control not in recipe.sources:
        hint = suggest(control, recipe.sources)
        yield f"decontam.control: there is no source {control!r}. {hint}"


def _mix_names(recipe: Recipe) -> Iterator[str]:
    seen = set()
    for name in recipe.mixes:
        folded = name.casefold()
        if folded in _RESERVED:
            yield f"mixes.{name}: a mix may not be named {', '.join(_RESERVED)}. Rename it."
        elif not re.fullmatch(r"\w[\w.+ -]{0,63}", name):
            yield (
                f"mixes.{name}: a mix's name is also its folder's. Use at most 64 letters, "
                "digits, dashes and underscores."
            )
        elif folded in seen:
            yield f"mixes.{name}: differs from another mix only in letter case. Rename it."
        seen.add(folded)


def _missing_tables(recipe: Recipe) -> Iterator[str]:
    if not recipe.sources:
        yield 'sources: there are none. Add [sources.NAME] with files = "data/*.parquet".'
    for name, mix in recipe.mixes.items():
        if recipe.batch is None and not (mix.rows and mix.seq_len):
            yield f"mixes.{name}: needs a [batch] table with `rows` and `seq_len`."


def _loops(recipe: Recipe) -> Iterator[str]:
    for name in recipe.mixes:
        path = [name]
        while (after := recipe.mixes[path[-1]].after) and after not in path:
            path.append(after)
        if after == name:
            yield f"mixes.{name}.after: the mixes form a loop: {' after '.join([*path, name])}."
            return


def _late_branches(recipe: Recipe) -> Iterator[str]:
    for name, mix in recipe.mixes.items():
        if mix.after and mix.after_step and mix.after_step > sized(recipe, mix.after).steps:
            yield (
                f"mixes.{name}.after_step: {mix.after_step:,} is past the end of {mix.after}, "
                f"which has {sized(recipe, mix.after).steps:,} steps."
            )


def _warn_of_near_sums(recipe: Recipe) -> None:
    for name, mix in recipe.mixes.items():
        total = sum(mix.shares.values(), Decimal(0))
        for whole in (1, 100):
            if 0 < abs(total - whole) <= Decimal(whole) / 10:
                warn(
                    f"{recipe.path}: mixes.{name}.shares add up to {total}, not {whole}. "
                    f"Each is divided by {total}."
                )

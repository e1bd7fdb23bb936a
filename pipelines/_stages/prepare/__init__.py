"""A source's `prepare` list as steps on the seam.

Each is an edit, so a later one never sees what an earlier one removed. Only a `length` at the end
is a gate instead, which lets its bounds change without anything being tokenized again.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from decontam._report.findings import PinnedInput
from pipelines._read.unit import Edit
from pipelines._recipe.prepare import CodeStep, LengthStep, PrepareStep, RejectStep, ReplaceStep
from pipelines._stages.prepare.code import OwnCode, own_code
from pipelines._stages.prepare.filters import CharacterCount, Length, Reject, Replace
from pipelines._stages.prepare.split import Split
from pipelines._stages.stage import Setting, Steps

# These are counted beside the steps, so a function with one of these names is called "module:name".
_OTHER_FATES = (
    *("filtered", "empty", "skipped", "dropped", "held_out", "duplicates"),
    *("train_on", "chat_template", "seq_len"),
)


def steps(setting: Setting) -> Steps:
    named = list(zip(_names(setting.value), setting.value, strict=True))
    edits = [_edit(name, step, setting) for name, step in named]
    gates: list[Length] = []
    while edits and isinstance(last := edits[-1], Length):
        gates.insert(0, last)
        edits.pop()
    code = [each for each in edits if isinstance(each, OwnCode)]
    return Steps(
        edits=tuple(edits),
        stages=(CharacterCount(),) if gates else (),
        gates=tuple(gates),
        values=tuple(name for each in code for name in each.step.columns),
        pins=tuple(PinnedInput(each.step.use, each.digest) for each in code),
        code=tuple(each.code for each in code),
    )


def _names(listed: Sequence[PrepareStep]) -> Iterator[str]:
    """What each step's removals are counted under. A second `reject` is "reject 2"."""
    seen = Counter[str]()
    for step in listed:
        name = step.use.rpartition(":")[2]
        name = step.use if name in _OTHER_FATES else name
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} {seen[name]}"


def _edit(name: str, step: PrepareStep, setting: Setting) -> Edit:
    match step:
        case LengthStep():
            return Length(name, step)
        case RejectStep():
            return Reject(name, step)
        case ReplaceStep():
            return Replace(name, step)
        case CodeStep():
            setting.recipe.require_trust(step.use, setting.trust_code)
            return own_code(name, step, setting.recipe, setting.cache)
    return Split(step.chars)

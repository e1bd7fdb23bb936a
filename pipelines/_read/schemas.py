"""Check a field against an Arrow schema, and find the Parquet columns that hold it."""

from typing import Any

import pyarrow as pa

from pipelines._read.reader import UnreadableError
from pipelines._read.templates import Field
from pipelines._read.values import Absent, wrong_step

_TEXTS = (
    pa.string(),
    pa.large_string(),
    pa.string_view(),
    pa.binary(),
    pa.large_binary(),
    pa.binary_view(),
)
_LISTS = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)


def stored_type(kind: Any) -> Any:
    """The type of the values, however they are wrapped or encoded."""
    if isinstance(kind, pa.BaseExtensionType):
        return stored_type(kind.storage_type)
    if isinstance(kind, pa.DictionaryType | pa.RunEndEncodedType):
        return stored_type(kind.value_type)
    return kind


def is_text(kind: Any) -> bool:
    return kind in _TEXTS


def is_list(kind: Any) -> bool:
    return isinstance(kind, _LISTS) and not pa.types.is_map(kind)


def follow(schema: pa.Schema, field: Field) -> tuple[Any, range]:
    """The field's type, and the numbers of the leaf columns that it needs."""
    kind, first = pa.struct(list(schema)), 0
    whole_map = None  # Parquet cannot read part of a map.
    for depth, step in enumerate(field.path):
        if pa.types.is_null(kind):
            break
        if isinstance(step, int) and is_list(kind):
            kind = kind.value_type
        elif isinstance(step, str) and pa.types.is_map(kind) and is_text(kind.key_type):
            whole_map = whole_map or range(first, first + _leaves(kind))
            kind = kind.item_type
        elif isinstance(step, str) and pa.types.is_struct(kind):
            index = _index([child.name for child in kind], field, depth)
            first += sum(_leaves(kind.field(before).type) for before in range(index))
            kind = kind.field(index).type
        else:
            raise UnreadableError(wrong_step(field, depth, _called(kind)))
        kind = stored_type(kind)
    return kind, whole_map or range(first, first + _leaves(kind))


def is_plain_text(schema: pa.Schema, field: Field) -> bool:
    """Whether the field is text that every row has, as opposed to a list's or a map's."""
    parents = (follow(schema, field.before(depth))[0] for depth in range(len(field.steps)))
    return is_text(follow(schema, field)[0]) and all(map(pa.types.is_struct, parents))


def _index(names: list[str], field: Field, depth: int) -> int:
    step = field.path[depth]
    if step not in names:
        raise UnreadableError(Absent(depth, names).explain(field))
    if names.count(step) > 1:
        raise UnreadableError(f"there are two fields named {field.before(depth)}. Rename one.")
    return names.index(step)


def _leaves(kind: Any) -> int:
    kind = stored_type(kind)
    return sum(_leaves(kind.field(child).type) for child in range(kind.num_fields)) or 1


def _called(kind: Any) -> str:
    if is_list(kind):
        return "a list"
    if pa.types.is_struct(kind):
        return "an object"
    return "text" if is_text(kind) else f"of the type {kind}"

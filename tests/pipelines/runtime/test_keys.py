from dataclasses import dataclass, field

import pytest
from pydantic import BaseModel

from pipelines._runtime.keys import key_of, keyed


def test_keys_ignore_the_order_of_a_table_and_refuse_a_path(tmp_path):
    assert key_of({"a": 1, "b": 2}) == key_of({"b": 2, "a": 1}) != key_of({"a": 2, "b": 1})
    with pytest.raises(TypeError):
        key_of(tmp_path)


@dataclass
class Record:
    old: int = 0
    new: int = 0
    newer: dict = field(default_factory=dict)


class Table(BaseModel):
    old: int = 0
    new: int = 0
    newer: dict = {}


@pytest.mark.parametrize("kind", [Record, Table])
def test_a_new_field_counts_only_when_it_is_not_at_its_default(kind):
    with pytest.raises(TypeError, match="cannot be part of a key"):
        key_of(kind())
    keyed("old")(kind)
    assert key_of(kind()) == key_of({"old": 0})
    assert key_of(kind(new=1)) == key_of({"old": 0, "new": 1})
    assert key_of(kind(newer={"a": 1})) == key_of({"old": 0, "newer": {"a": 1}})

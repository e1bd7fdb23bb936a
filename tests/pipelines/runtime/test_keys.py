from dataclasses import dataclass, field

import pytest
from pydantic import BaseModel

from pipelines._runtime.keys import key_of


def test_keys_ignore_the_order_of_a_table_and_refuse_a_path(tmp_path):
    assert key_of({"a": 1, "b": 2}) == key_of({"b": 2, "a": 1}) != key_of({"a": 2, "b": 1})
    with pytest.raises(TypeError):
        key_of(tmp_path)


@dataclass
class Record:
    size: int = 0
    note: str = field(default="", compare=False)


class Table(BaseModel):
    size: int = 0


def test_a_default_counts_in_a_key_since_a_release_may_change_it():
    assert key_of(Table()) == key_of(Record(note="any")) == key_of({"size": 0})
    assert key_of(Table(size=1)) == key_of(Record(1)) == key_of({"size": 1})

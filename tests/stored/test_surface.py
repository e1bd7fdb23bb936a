"""A program written against a release keeps working. `surface.txt` only ever gains lines."""

from pathlib import Path

from support.needs import needs
from support.surface import PACKAGES, surface

RELEASED = set(Path(__file__).with_name("surface.txt").read_text().splitlines())


def test_every_released_name_argument_flag_and_key_is_still_there():
    without_torch = {line for line in RELEASED if not line.startswith("shards.torch")}
    assert sorted(without_torch.difference(surface(PACKAGES[:-1]))) == []


def test_so_are_those_that_need_torch():
    needs(module="torch")
    assert sorted(RELEASED.difference(surface())) == []

"""A program written against a release keeps working. `surface.txt` only ever gains lines."""

import inspect

import pipelines
from support.needs import needs
from support.surface import PACKAGES, PROMISED, classes_in, surface

RELEASED = set(PROMISED.read_text().splitlines())


def test_every_released_name_argument_flag_and_key_is_still_there():
    without_torch = {line for line in RELEASED if not line.startswith("shards.torch")}
    assert sorted(without_torch.difference(surface(PACKAGES[:-1]))) == []


def test_so_are_those_that_need_torch():
    needs(module="torch")
    assert sorted(RELEASED.difference(surface())) == []


def test_the_result_of_every_public_function_can_be_imported():
    public = [getattr(pipelines, name) for name in pipelines.__all__]
    hints = (
        inspect.signature(each).return_annotation for each in filter(inspect.isfunction, public)
    )
    results = {result for hint in hints for result in classes_in(hint)}
    assert len(results) >= 12 and results <= set(public)

"""All that a program can name: functions, classes, arguments, result fields, flags, recipe keys.

At a release, run `python -m support.surface` in `tests`, which adds to `stored/surface.txt`.
"""

import ast
import dataclasses
import dis
import importlib
import inspect
import re
import typing
from pathlib import Path

import typer
from pydantic import BaseModel
from typer.testing import CliRunner

import shards
from pipelines._cli import datatrove, decontam
from pipelines._recipe.model import CodeStep, Tables

PACKAGES = ("pipelines", "decontam", "shards", "shards.torch")
OURS = ("pipelines.", "decontam.", "shards.")
PROMISED = Path(__file__).parents[1] / "stored/surface.txt"


def surface(packages=PACKAGES):
    """One line for each promise, so that a later release may only add lines."""
    lines = [*_flags("datatrove", datatrove.app), *_flags("decontam", decontam.app)]
    lines += [*_keys("recipe", Tables), *_unimported("transformers")]
    for package in packages:
        module = importlib.import_module(package)
        for name in module.__all__:
            lines += _members(f"{package}.{name}", getattr(module, name))
    return sorted(set(lines))


def classes_in(hint):
    """The classes of ours that a type hint mentions."""
    if inspect.isclass(hint) and f"{hint.__module__}.".startswith(OURS):
        yield hint
    for inner in typing.get_args(hint):
        yield from classes_in(inner)


def _members(name, value):
    yield name
    if not inspect.isclass(value):
        yield from _call(name, value)
        return
    if name.endswith("Result"):  # only we make these, and the fields stand under the functions
        return
    yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:-1])
    if not issubclass(value, Exception) and not getattr(value, "_is_protocol", False):
        yield from _call(name, value)
    for owner in (each for each in value.__mro__ if f"{each.__module__}.".startswith(OURS)):
        for key, member in vars(owner).items():
            if key[0] != "_" or key in ("__len__", "__iter__", "__getitem__", "__call__"):
                yield f"{name}.{key}"
                yield from _call(f"{name}.{key}", member) if inspect.isfunction(member) else ()
        yield from (f"{name}.{key}" for key in _attributes(owner) if key[0] != "_")
    yield from _fields(name, value)


def _attributes(owner):
    """Those that its own `__init__` sets."""
    made = vars(owner).get("__init__")
    code = dis.get_instructions(made) if inspect.isfunction(made) else ()
    return (each.argval for each in code if each.opname == "STORE_ATTR")


def _call(name, function):
    signature = inspect.signature(function)
    for place, each in enumerate(signature.parameters.values()):
        default = "" if each.default is each.empty else f"={each.default!r}"
        position = "" if each.kind is each.KEYWORD_ONLY else f" at {place}"
        yield f"{name}({each.name}{default}){position}"
    for result in classes_in(signature.return_annotation):
        yield from _fields(f"{name}()", result)


def _fields(name, record):
    if dataclasses.is_dataclass(record):
        for key, hint in typing.get_type_hints(record).items():
            yield f"{name}.{key}"
            for inner in classes_in(hint):
                yield from _fields(f"{name}.{key}", inner)


def _unimported(module):
    """From its source, because it needs packages that cannot be installed beside the others."""
    tree = ast.parse(Path(shards.__file__).with_name(f"{module}.py").read_text())
    assigned = (each for each in tree.body if isinstance(each, ast.Assign))
    (public,) = (each.value for each in assigned if ast.unparse(each.targets[0]) == "__all__")
    classes = {each.name: each for each in tree.body if isinstance(each, ast.ClassDef)}
    for own in map(classes.get, ast.literal_eval(public)):
        yield (name := f"shards.{module}.{own.name}")
        yield from (f"{name} is a {ast.unparse(base)}" for base in own.bases)
        (given,) = (each.args for each in own.body if getattr(each, "name", "") == "__init__")
        placed = [each.arg for each in given.args[1:]]
        defaults = [None] * (len(placed) - len(given.defaults)) + given.defaults + given.kw_defaults
        keys = placed + [each.arg for each in given.kwonlyargs]
        for key, default in zip(keys, defaults, strict=True):
            value = f"={ast.unparse(default)}" if default else ""
            yield f"{name}({key}{value})" + (f" at {placed.index(key)}" if key in placed else "")


def _flags(program, app):
    for name, command in typer.main.get_command(app).commands.items():
        yield f"{program} {name}"
        for each in command.params:
            flags = [f for f in (*each.opts, *each.secondary_opts) if f[0] == "-"] or ["ARGUMENT"]
            yield from (f"{program} {name} {flag}" for flag in flags)
        manual = CliRunner().invoke(app, [name, "--help"]).output
        for flag, choices in re.findall(r"(--[\w-]+) [<[](\w+(?:\|\w+)+)", manual):
            yield from (f"{program} {name} {flag} {choice}" for choice in choices.split("|"))


def _keys(name, table):
    for key, field in table.model_fields.items():
        if (table, key) != (CodeStep, "arguments"):  # it gathers the user's own keys
            yield f"{name}.{field.alias or key}"
        for inner in classes_in(field.annotation):
            if issubclass(inner, BaseModel):
                yield from _keys(f"{name}.{key}", inner)


if __name__ == "__main__":
    lines = {*PROMISED.read_text().splitlines(), *surface()}
    PROMISED.write_text("".join(f"{line}\n" for line in sorted(lines)))

"""Finds the code that a recipe names as `module:name` without running it, and then runs it.

Its digest covers the module and the local modules that it imports, and is the same on any machine.
All else that it reads, libraries too, is seen as it runs and goes into its notes.
"""

import ast
import importlib
import importlib.util
import random
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, replace
from importlib.machinery import ModuleSpec, SourceFileLoader
from itertools import product
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np
import xxhash

from pipelines._errors import CleanmixError, did_you_mean
from pipelines._runtime.keys import hash_file, key_of
from pipelines._runtime.reads import LIBRARY_FOLDERS, LIBRARY_PATH, Notes
from pipelines._runtime.watch import (
    OUR_PACKAGES,
    forget_changed_packages,
    forget_modules,
    record,
    watching,
)


@dataclass(frozen=True)
class Code:
    reference: str
    folders: tuple[Path, ...]  # searched before `sys.path`
    roots: tuple[tuple[str, Path], ...]  # each top-level name in the digest, and where it lies
    digest: str
    version: str | None = None  # of an installed library, whose code is then not read
    libraries: tuple[str, ...] = ()  # the other top-level names that it imports, installed or not
    notes: Notes | None = None

    def with_notes(self, home: Path, cache: Path) -> "Code":
        """`home` is the recipe's folder. A cached result's key needs the notes' `key`."""
        forget_changed_packages()
        return replace(self, notes=Notes.open(key_of(self.reference, self.digest), home, cache))

    @property
    def local_roots(self) -> dict[str, Path]:
        return {top: root for top, root in self.roots if not _is_library(top, root)}


def has_code(reference: str, folders: Sequence[Path]) -> bool:
    module = reference.partition(":")[0]
    root = _find_root(module.partition(".")[0], folders)
    return root is not None and _source(root, module) is not None


def find_code(reference: str, folders: Sequence[Path], version: str | None = None) -> Code:
    folders = tuple(dict.fromkeys(folder.resolve() for folder in folders))
    module, _, name = reference.partition(":")
    if module.endswith(".py") or not all(map(str.isidentifier, [*module.split("."), name])):
        raise CleanmixError(f'{reference!r} should have the form "module:name", without .py.')
    if not has_code(reference, folders):
        beside = sorted(path.stem for folder in folders for path in folder.glob("*.py"))
        raise CleanmixError(
            f"{reference}: there is no {module.replace('.', '/')}.py in "
            f"{' or '.join(map(str, folders))}, and none is installed. "
            f"{did_you_mean(module, beside)}"
        )
    if version:
        return Code(reference, folders, (), version, version)
    roots: dict[str, Path] = {}
    hashes: dict[str, str] = {}
    waiting, seen = [module], {""}
    while waiting:
        if (each := waiting.pop()) in seen:
            continue
        seen.add(each)
        top = each.partition(".")[0]
        root = _find_root(top, folders)
        if root is None or (top != module.partition(".")[0] and _is_library(top, root)):
            continue
        roots[top] = root
        waiting.append(each.rpartition(".")[0])
        if path := _source(root, each):
            hashes[each] = hash_file(path)
            package = each if path.stem == "__init__" else each.rpartition(".")[0]
            waiting += _imports(_parse(path), package)
    digest = xxhash.xxh3_128_hexdigest(ascii((reference, sorted(hashes.items()))).encode())
    tops = {each.partition(".")[0] for each in seen} - {"", *OUR_PACKAGES, *sys.stdlib_module_names}
    libraries = sorted(top for top in tops if top not in roots or _is_library(top, roots[top]))
    return Code(reference, folders, tuple(sorted(roots.items())), digest, None, tuple(libraries))


def load_code(code: Code) -> Callable[..., Any]:
    """Run the module as it is on disk now, even if this process has imported an older one."""
    if find_code(code.reference, code.folders, code.version).digest != code.digest:
        raise CleanmixError(f"The code of {code.reference} changed during the run. Run again.")
    for top in code.local_roots:
        forget_modules(top)
    _Finder.roots |= code.local_roots
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    module_name, _, name = code.reference.partition(":")
    with blamed(code, f"Importing {module_name}"):
        module = importlib.import_module(module_name)
        _record_libraries(code.libraries)
    function = getattr(module, name, None)
    if not callable(function):
        known = [key for key, each in vars(module).items() if callable(each) and key[0] != "_"]
        raise CleanmixError(
            f"{module.__file__} has no function {name!r}. {did_you_mean(name, known)}"
        )
    return function  # type: ignore[no-any-return]


@contextmanager
def blamed(code: Code, doing: str) -> Iterator[None]:
    """Turn an exception in the user's code into a message with the user's own last line."""
    try:
        with running(code):
            yield
    except (Exception, SystemExit) as error:
        raise CleanmixError(_failure(code, doing, error)) from error


@contextmanager
def running(code: Code) -> Iterator[None]:
    """Note what it reads. It prints to standard error, because a command's result may be JSON."""
    packages = [str(root / top) for top, root in code.local_roots.items()]
    with redirect_stdout(sys.stderr), watching(packages or [f"/{code.reference}"], code.notes):
        yield


@contextmanager
def seeded_with(seed: int) -> Iterator[None]:
    """For 32 bits. The process may be a user's, so the two global generators are put back."""
    plain, numpy = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(plain)
        np.random.set_state(numpy)


def _failure(code: Code, doing: str, error: BaseException) -> str:
    homes = tuple(str(root / top) for top, root in code.roots)
    frames = traceback.extract_tb(error.__traceback__)
    places = [f" at {f.filename}, line {f.lineno}" for f in frames if f.filename.startswith(homes)]
    said = f"{doing} failed{''.join(places[-1:])}: {type(error).__name__}: {error!s:.500}"
    # datatrove's own message for a missing package has the line already.
    if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
        return f"{said}. Install its package, which is often `pip install {error.name}`."
    return said


def _record_libraries(tops: Sequence[str]) -> None:
    """No event tells of a library that was imported before, or of one that is not installed."""
    for name, module in sys.modules.copy().items():
        if (top := name.partition(".")[0]) in tops:
            record(getattr(module, "__file__", None), "named", top)
    for top, folder in product(tops, LIBRARY_PATH[:1]):
        for file in (f"{top}.py", f"{top}/__init__.py"):
            record(folder + file, "sought", top)


def _source(root: Path, module: str) -> Path | None:
    stem = root.joinpath(*module.split("."))
    return next(filter(Path.is_file, (stem / "__init__.py", stem.with_suffix(".py"))), None)


def _find_root(top: str, folders: Sequence[Path]) -> Path | None:
    """The folder that holds a top-level module or package."""
    path = [Path(entry).absolute() for entry in sys.path]
    found = [root for root in (*folders, *path) if _source(root, top)]
    is_taken = top in sys.stdlib_module_names or any(_is_library(top, root) for root in found[1:])
    if is_taken and found and found[0] in folders and top not in OUR_PACKAGES:
        local = _source(found[0], top)
        raise CleanmixError(f"{local} has the name of an installed module. Rename it.")
    if not found and top not in _Finder.roots:
        with suppress(ImportError, ValueError):  # an editable install can have a finder of its own
            spec = importlib.util.find_spec(top)
            if spec and spec.origin and spec.has_location:
                found = [Path(spec.origin).parents[bool(spec.submodule_search_locations)]]
    if not found and top not in sys.stdlib_module_names:
        found = [root for root in (*folders, *path) if any((root / top).glob("**/*.py"))]
    return found[0] if found else None


def _is_library(top: str, root: Path) -> bool:
    is_standard = root.is_relative_to(sysconfig.get_path("stdlib"))
    return is_standard or root.name in LIBRARY_FOLDERS or top in OUR_PACKAGES


def _parse(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes(), path)
    except (SyntaxError, ValueError, OSError) as error:
        raise CleanmixError(f"{path} cannot be read as Python: {error}") from None


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    """Every name that could be a module, from imports inside functions too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)


class _Loader(SourceFileLoader):
    """Ignores .pyc files, which miss an edit that keeps a file's size within one second."""

    def get_code(self, fullname: str) -> CodeType:
        source = self.get_data(self.path)
        # A name that goes straight to a compiled library, as to fastText's, is seen nowhere else.
        for node in ast.walk(ast.parse(source)):
            record(node.value if isinstance(node, ast.Constant) else None, "named")
        return self.source_to_code(source, self.path)


class _Finder:
    """Imports the digest's modules, and puts nothing else of their folders on `sys.path`."""

    roots: dict[str, Path] = {}  # noqa: RUF012

    @classmethod
    def find_spec(cls, name: str, *_: object) -> ModuleSpec | None:
        if (root := cls.roots.get(name.partition(".")[0])) is None:
            return None
        if path := _source(root, name):
            return importlib.util.spec_from_file_location(
                name, path, loader=_Loader(name, str(path))
            )
        if not (folder := root.joinpath(*name.split("."))).is_dir():
            return None
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        return spec

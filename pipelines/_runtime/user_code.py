"""Finds the code that a recipe names as `module:name`, and a digest of it, without running it.

The digest covers the module, the local modules that it imports, and the files beside them that
they name in a string. Installed libraries are left out. Finding costs one parse of each module.
"""

import ast
import importlib
import importlib.util
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

import xxhash

from pipelines._errors import CleanmixError, suggest
from pipelines._runtime.keys import hash_file

_MOST_JOINS = 4
_OURS = ("pipelines", "decontam", "shards")


@dataclass(frozen=True)
class Code:
    reference: str
    folders: tuple[Path, ...]  # searched before `sys.path`
    roots: tuple[tuple[str, Path], ...]  # each top-level name in the digest, and where it lies
    digest: str
    version: str | None = None  # of an installed library, whose code is then not read


def has_code(reference: str, folders: Sequence[Path]) -> bool:
    module = reference.partition(":")[0]
    root = _find_root(module.partition(".")[0], folders)
    return root is not None and _source(root, module) is not None


def find_code(reference: str, folders: Sequence[Path], version: str | None = None) -> Code:
    folders = tuple(folder.absolute() for folder in folders)
    module, _, name = reference.partition(":")
    if module.endswith(".py") or not all(map(str.isidentifier, [*module.split("."), name])):
        raise CleanmixError(f'{reference!r} should have the form "module:name", without .py.')
    if not has_code(reference, folders):
        beside = sorted(path.stem for folder in folders for path in folder.glob("*.py"))
        raise CleanmixError(
            f"{reference}: there is no {module.replace('.', '/')}.py in "
            f"{' or '.join(map(str, folders))}, and none is installed. {suggest(module, beside)}"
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
            tree = _parse(path)
            hashes[each] = hash_file(path)
            waiting += _imports(tree, each if path.stem == "__init__" else each.rpartition(".")[0])
            hashes |= _named_files(tree, each, (path.parent, *folders))
    digest = xxhash.xxh3_128_hexdigest(ascii((reference, sorted(hashes.items()))).encode())
    return Code(reference, folders, tuple(sorted(roots.items())), digest)


def load_code(code: Code) -> Callable[..., Any]:
    """Run the module as it is on disk now, even if this process has imported an older one."""
    if find_code(code.reference, code.folders, code.version).digest != code.digest:
        raise CleanmixError(f"The code of {code.reference} changed during the run. Run again.")
    fresh = {top: root for top, root in code.roots if not _is_library(top, root)}
    for loaded in [each for each in sys.modules if each.partition(".")[0] in fresh]:
        del sys.modules[loaded]
    _Finder.roots |= fresh
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    module_name, _, name = code.reference.partition(":")
    with blamed(code, f"Importing {module_name}"):
        module = importlib.import_module(module_name)
    function = getattr(module, name, None)
    if not callable(function):
        known = [key for key, each in vars(module).items() if callable(each) and key[0] != "_"]
        raise CleanmixError(f"{module.__file__} has no function {name!r}. {suggest(name, known)}")
    return function  # type: ignore[no-any-return]


@contextmanager
def blamed(code: Code, doing: str) -> Iterator[None]:
    """Turn an exception in the user's code into a message with the user's own last line."""
    try:
        with printing_aside():
            yield
    except (Exception, SystemExit) as error:
        raise CleanmixError(failure_of(code, doing, error)) from error


def printing_aside() -> AbstractContextManager[object]:
    """For users' code. Standard output is for a command's result, which may be JSON."""
    return redirect_stdout(sys.stderr)


def failure_of(code: Code, doing: str, error: BaseException) -> str:
    homes = tuple(str(root / top) for top, root in code.roots)
    frames = traceback.extract_tb(error.__traceback__)
    places = [f" at {f.filename}, line {f.lineno}" for f in frames if f.filename.startswith(homes)]
    said = f"{doing} failed{''.join(places[-1:])}: {type(error).__name__}: {error!s:.500}"
    # datatrove's own message for a missing package has the line already.
    if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
        return f"{said}. Install its package, which is often `pip install {error.name}`."
    return said


def _source(root: Path, module: str) -> Path | None:
    stem = root.joinpath(*module.split("."))
    return next(filter(Path.is_file, (stem / "__init__.py", stem.with_suffix(".py"))), None)


def _find_root(top: str, folders: Sequence[Path]) -> Path | None:
    """The folder that holds a top-level module or package."""
    path = [Path(entry).absolute() for entry in sys.path]
    found = [root for root in (*folders, *path) if _source(root, top)]
    is_taken = top in sys.stdlib_module_names or any(_is_library(top, root) for root in found[1:])
    if is_taken and found and found[0] in folders and top not in _OURS:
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
    installed = root.name in ("site-packages", "dist-packages")
    return installed or top in _OURS or root.is_relative_to(sysconfig.get_path("stdlib"))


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


def _named_files(tree: ast.Module, module: str, folders: Sequence[Path]) -> dict[str, str]:
    """Hashes of the files that strings name, alone or joined: "words.txt", "data" / "*.txt"."""
    texts = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}
    names = [text for text in texts if isinstance(text, str) and not text.startswith("/")]
    hashes: dict[str, str] = {}
    for folder in dict.fromkeys(folders):
        for path in sorted(set(_reached(folder, names, _MOST_JOINS))):
            name = f"{module}/{path.relative_to(folder).as_posix()}"
            hashes[name] = hashes.get(name, "") + hash_file(path)
    return hashes


def _reached(folder: Path, names: Sequence[str], joins: int) -> Iterator[Path]:
    for name in names:
        with suppress(OSError, ValueError):  # too long or too odd to be a file's name
            if re.fullmatch(r"[\w./-]*\*[\w-]*\.\w+", name):
                yield from filter(Path.is_file, folder.glob(name))
            elif (folder / name).is_file():
                yield folder / name
            elif joins and Path(name).name not in ("", "..") and (folder / name).is_dir():
                yield from _reached(folder / name, names, joins - 1)


class _Loader(SourceFileLoader):
    """Ignores .pyc files, which miss an edit that keeps a file's size within one second."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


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

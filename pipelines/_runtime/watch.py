"""Sees which files a user's code reads in this process, by Python's audit events.

A package keeps what it has read, and may serve it to other code without reading it again. So reads
are held by package, for as long as the process lasts.
"""

import functools
import os
import re
import sys
import threading
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any, Literal
from weakref import WeakKeyDictionary

from pipelines._runtime.reads import WRITTEN, Notes, contents, first_change, name_of

OUR_PACKAGES = ("pipelines", "decontam", "shards")
# A compiled library opens a file unseen. So a file also counts once the code has "named" it.
Use = Literal["read", "listed", "written", "sought", "named"]

_NO_INPUT = re.compile(r"^/(proc|sys|dev)/|__pycache__|\.(dist|egg)-info|^installed:$")
_NOT_THE_USERS = (
    f"{Path(os.__file__).parent}/",
    *(name_of(f"{Path(__file__).parents[2] / name}/") for name in OUR_PACKAGES),
)
_LOGS = (".log", ".out", ".err")

# By a library's name, or by the path of a user's own package.
_reads: defaultdict[str, dict[str, str]] = defaultdict(dict)
_complete: set[Notes] = set()  # the notes that lack nothing of `_reads`
_running: WeakKeyDictionary[threading.Thread, Sequence[str]] = WeakKeyDictionary()


@contextmanager
def watching(packages: Sequence[str], notes: Notes | None) -> Iterator[None]:
    """Add to the notes what the code in `packages` reads in the block, and what libraries have."""
    _add_audit_hook()
    for (owner, name), watched in _WATCHED.items():
        setattr(owner, name, watched)
    _running[threading.current_thread()] = packages
    try:
        yield
    finally:
        _running.pop(threading.current_thread(), None)
        for (owner, name), watched in _WATCHED.items():
            setattr(owner, name, watched.__wrapped__)
    if notes and notes not in _complete:
        used = [each for name, each in _reads.items() if name in packages or "/" not in name]
        notes.add({read for each in used for read in each.copy().items()})
        _complete.add(notes)


def record(path: object, use: Use, library: str | None = None) -> None:
    thread = threading.current_thread()
    if thread not in _running or not isinstance(path, str | bytes | os.PathLike):
        return
    packages = _running.pop(thread)  # for now, because recording reads files too
    try:
        whole = os.path.abspath(os.fsdecode(path))  # noqa: PTH100
        name = name_of(f"{whole}/" if use == "listed" else whole)
        known = _reads[packages[0]].get(name)
        if (known is None or (use == "written" and known != WRITTEN)) and _counts(whole, name, use):
            held = WRITTEN if use == "written" else contents(name)
            for package in (*packages, *([library] if library else _libraries_importing(packages))):
                _reads[package][name] = held
            _complete.clear()
    finally:
        _running[thread] = packages


def forget_changed_packages() -> None:
    """Have them imported anew, in a process that runs several commands, such as a notebook's."""
    for package in [name for name, each in _reads.items() if first_change(each.items(), Path())]:
        del _reads[package]
        forget_modules(Path(package).name)


def forget_modules(top: str) -> None:
    for name in [name for name in sys.modules if name.partition(".")[0] == top]:
        del sys.modules[name]


def _counts(path: str, name: str, use: Use) -> bool:
    if name.startswith(_NOT_THE_USERS) or _NO_INPUT.search(name):
        return False
    if use == "named":
        return os.path.isfile(path) and not path.endswith(_LOGS)  # noqa: PTH113
    return use != "sought" or not (os.path.isdir(path) or path.endswith(_LOGS))  # noqa: PTH112


def _libraries_importing(packages: Sequence[str]) -> set[str]:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    imports = (each for each in frames if each.f_code.co_name == "_find_and_load")
    tops = {each.f_locals["name"].partition(".")[0] for each in imports}
    return tops - {*map(os.path.basename, packages), *OUR_PACKAGES, *sys.stdlib_module_names}


@functools.cache
def _add_audit_hook() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    match event:
        case "open":
            record(arguments[0], "written" if arguments[2] & (os.O_WRONLY | os.O_CREAT) else "read")
        # Python's own search for modules would make an input of every installed package.
        case "os.listdir" | "os.scandir" if "importlib" not in sys._getframe(1).f_code.co_filename:
            record(arguments[0] or ".", "listed")
        # The last argument is -1 unless the path starts from a folder's descriptor.
        case "os.mkdir" | "os.remove" | "os.rename" | "os.symlink" if arguments[-1] == -1:
            for path in arguments[1:2] if event == "os.symlink" else arguments[:2]:
                record(path, "written")
        case "exec":  # a module, which may have been read from its .pyc file
            record(getattr(arguments[0], "co_filename", None), "named")
        case "import":  # a compiled module has its file here
            record(arguments[1], "named")
        case "sqlite3.connect":
            record(arguments[0], "named")


def _seeking(function: Callable[..., Any]) -> Any:
    @functools.wraps(function)
    def watched(path: Any, *arguments: Any, **options: Any) -> Any:
        record(path, "sought")
        return function(path, *arguments, **options)

    return watched


def _naming(function: Callable[..., Any]) -> Any:
    @functools.wraps(function)
    def watched(*arguments: Any, **options: Any) -> Any:
        record(path := function(*arguments, **options), "named")
        return path

    return watched


def _inheriting(start: Callable[[threading.Thread], None]) -> Any:
    @functools.wraps(start)
    def watched(thread: threading.Thread) -> None:
        if packages := _running.get(threading.current_thread()):
            _running[thread] = packages
        start(thread)

    return watched


# These have no audit event: asking whether a file exists, making a file's name, starting a thread.
_WATCHED: dict[tuple[Any, str], Any] = {
    **{(os, name): _seeking(getattr(os, name)) for name in ("stat", "lstat", "access")},
    (os, "fspath"): _naming(os.fspath),
    (os.path, "join"): _naming(os.path.join),
    (PurePath, "__str__"): _naming(PurePath.__str__),
    (threading.Thread, "start"): _inheriting(threading.Thread.start),
}

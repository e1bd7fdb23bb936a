"""The eval sets that a recipe has gained or changed since a mix was built. Asks the Hub nothing."""

from collections.abc import Collection
from pathlib import Path

from pipelines._built.origin import stored_recipe
from pipelines._errors import CleanmixError, warn
from pipelines._recipe.load import parse_evals, read_toml
from pipelines._recipe.model import EvalSet
from pipelines._storage.files import is_commit


def later_evals(
    folder: Path, checked: Collection[str], recipe: str | Path | None
) -> tuple[str, ...]:
    """`checked` are those of the mix in `folder`. `recipe` is given if the recipe has moved."""
    try:
        built = stored_recipe(folder)
        path, then = Path(recipe or built.path), built.evals
    except CleanmixError:
        path, then = Path(recipe or ""), {}
    if not path.is_file():
        return ()
    later: list[str] = []
    try:
        tables = read_toml(path).get("evals", {})
        later += (
            (name for name in tables if name not in checked) if isinstance(tables, dict) else ()
        )
        now = parse_evals(tables, path).evals
        later += (name for name in now if name in then and _differs(then[name], now[name]))
    except CleanmixError as error:
        warn(f"The recipe's eval sets could not be compared with those of {folder}. {error}")
    return tuple(sorted(later))


def _differs(pinned: EvalSet, written: EvalSet) -> bool:
    """A branch or a split is taken to be what the lock made of it."""
    compared = EvalSet.model_fields.keys() - {"revision", "files", "config", "split", "license"}
    compared |= {"files"} if written.files else set()
    compared |= {"revision"} if is_commit(written.revision) else set()
    return any(getattr(pinned, key) != getattr(written, key) for key in compared)

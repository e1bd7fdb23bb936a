"""`datatrove push`: a chain, its recipe, its lock and a card, to the Hub. A dry run is offline."""

import os
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rich.console import RenderableType
from rich.text import Text

from decontam._report.text import counted, one_line
from pipelines._built.contents import Chain, by_recipe
from pipelines._built.shareable import (
    built_unchecked,
    recipe_of,
    refuse_frozen_leaks,
    refuse_leaks,
    refuse_paths,
    sources_held,
)
from pipelines._commands.card import chart_of, describe, open_mix
from pipelines._commands.terminal import cell, new_table, size, to_paste
from pipelines._errors import CleanmixError, warn
from pipelines._folders import cache_folder
from pipelines._lock.lock import LOCK_FILE
from pipelines._mix.recipe_copy import (
    NOTE_FILE,
    RECIPE_FILE,
    TEMPLATE_FILE,
    built_recipe,
    local_tokenizer,
)
from pipelines._recipe.model import Recipe
from pipelines._recipe.sharing import limits_on_sharing
from pipelines._storage.files import stamp_of
from pipelines._storage.mirror import mirror
from pipelines._storage.remote import Remote
from pipelines._storage.upload import CARD, CardSection, require_name
from pipelines._workspace import Workspace, open_hub
from shards._manifest import MANIFEST_FILE, REMEDY, read_chain
from shards._tokenizer import CONFIG_FILE, TOKENIZER_FILE

_CHART = "shares.svg"
_MOST_IN_FOLDER = 10_000  # the Hub's limit
# The Hub's viewer would take the tables of documents and of hits for the data.
_HEADER = b"---\ntags:\n- cleanmix\n- pretraining\nviewer: false\n---\n"
_START = b"<!-- cleanmix: `datatrove push` rewrites the text from here -->"
_END = b"<!-- cleanmix: `datatrove push` stops here -->"


@dataclass(frozen=True)
class PushResult:
    """What `push` returns."""

    repo: str
    mixes: tuple[str, ...]
    build_id: str
    files: dict[str, int]  # path in the repository, and size
    warnings: tuple[str, ...]
    dry_run: bool
    private: bool
    changed: bool = False  # whether a commit was made
    sent: int = 0  # bytes of the mixes' files that the Hub lacked
    commit: str | None = None
    download: str | None = None  # the command for another machine

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        counts, sizes = Counter[str](), Counter[str]()
        for path, length in self.files.items():
            top = "".join(path.partition("/")[:2])
            counts[top] += 1
            sizes[top] += length
        table = new_table("Path", "Files", "Size")
        for top in counts:
            table.add_row(cell(top), f"{counts[top]:,}", size(sizes[top]))
        yield table
        if self.dry_run:
            where = f"{self.repo} ({'private' if self.private else 'public'})"
            yield Text(f"Nothing was sent. Without --dry-run, {size(sizes.total())} go to {where}.")
            return
        what = (
            f"Pushed {size(self.sent)} of shards and tables" if self.changed else "Already pushed"
        )
        yield Text(f"{what} to {self.repo} ({'private' if self.private else 'public'}).")
        yield Text(f"On the other machine{', after `hf auth login`' if self.private else ''}:")
        lines = str(self.download), _verify_line(self.repo, self.mixes[-1])
        yield from (to_paste(f"  {one_line(line)}") for line in lines)


def push(
    mix: str | Path,
    repo: str,
    *,
    dry_run: bool = False,
    public: bool = False,
    private: bool = False,
    recipe: str | Path | None = None,
    out: str | Path = "out",
) -> PushResult:
    """Upload `mix` and the mixes before it to a Hub dataset repository, which is made if need be.

    Shards hold the text, so the repository must be private unless `public` is given. Sends only
    what the Hub lacks, so the same call finishes one that was stopped. `recipe` says where the
    recipe that built the mix is now, if it has moved.
    """
    require_name(repo)
    if public and private:
        raise CleanmixError("Give --public or --private, not both.")
    chain = open_mix(mix, out)
    paths = {f"{each.name}/{MANIFEST_FILE}": folder / MANIFEST_FILE for folder, each in chain}
    manifests = {name: path.read_bytes() for name, path in paths.items()}
    moved_to = None if recipe is None else Path(recipe)
    pinned = recipe_of(chain, moved_to, open_hub(cache := cache_folder(out, None)))
    refuse_paths(pinned, chain)
    refuse_leaks(chain)
    if public:
        with Workspace(pinned, cache).working() as workspace:
            refuse_frozen_leaks(chain, workspace)
    card, mixes = describe(chain, Path(_CHART)), tuple(each.name for _, each in chain)
    text = f"{card.markdown}\n{_usage(repo, mixes)}\n{_rebuilding(chain)}"
    section = CardSection(_HEADER, _START, text.encode(), _END)
    beside = {
        pinned.path.name: pinned.path.read_bytes(),
        LOCK_FILE: pinned.path.with_name(LOCK_FILE).read_bytes(),
        _CHART: chart_of(card),
        **_tokenizer_files(pinned, chain),
    }
    files = _sizes(chain) | {name: len(content) for name, content in beside.items()}
    files[CARD] = len(section.put_in(b""))
    if read_chain(chain[-1][0]) != chain:
        raise CleanmixError(f"{chain[-1][0]} was rebuilt just now. Push again.")
    for warning in (warnings := tuple(_warnings(chain, card.items_left, public))):
        warn(warning)
    result = PushResult(repo, mixes, chain[-1][1].build_id, files, warnings, dry_run, not public)
    if dry_run:
        return result
    remote = Remote(repo, not public, " To let anyone read the text of the shards, add --public.")
    folders = {path.partition("/")[0] for path in remote.files() if "/" in path}
    sent = mirror(remote, chain, manifests, beside, section)
    # Where the repository has other folders too, the download names its own.
    only = [*(f"{name}/*" for name in mixes), *beside] if folders - set(mixes) else []
    return replace(
        result,
        private=remote.private,
        changed=remote.changed,
        sent=sent,
        commit=remote.commit,
        download=_download_line(repo, remote.commit, only),
    )


def _sizes(chain: Chain) -> dict[str, int]:
    """Of the files that the manifests list, and of the manifests. Nothing else there is sent."""
    sizes = {}
    for folder, mix in chain:
        if len(mix.stored) >= _MOST_IN_FOLDER:
            raise CleanmixError(
                f"{folder} has {len(mix.stored):,} files, and a folder on the Hub holds at most "
                f"{_MOST_IN_FOLDER:,}. Split the mix into several with `after`, or copy it by hand."
            )
        for file in mix.stored:
            if (stamp := stamp_of(folder / file.name)) is None or stamp[0] != file.size:
                raise CleanmixError(f"{folder / file.name} is missing or damaged. {REMEDY}")
            sizes[f"{mix.name}/{file.name}"] = file.size
        sizes[f"{mix.name}/{MANIFEST_FILE}"] = (folder / MANIFEST_FILE).stat().st_size
    return sizes


def _tokenizer_files(recipe: Recipe, chain: Chain) -> dict[str, bytes]:
    """The last mix's copies, at the places where the recipe looks for them."""
    folder, places = chain[-1][0], {}
    if path := local_tokenizer(recipe):
        places = {TOKENIZER_FILE: path} | {n: path.with_name(n) for n in (CONFIG_FILE, NOTE_FILE)}
    if recipe.tokenizer and recipe.tokenizer.chat_template:
        places[TEMPLATE_FILE] = recipe.folder / recipe.tokenizer.chat_template
    names = {name: os.path.relpath(path, recipe.folder) for name, path in places.items()}
    mixes = tuple(f"{mix.name}/" for _, mix in chain)
    sent = (
        name for name in names if (folder / name).exists() and not names[name].startswith(mixes)
    )
    return {names[name]: (folder / name).read_bytes() for name in sent}


def _warnings(chain: Chain, items_left: int, public: bool) -> Iterator[str]:
    limited: dict[str, list[str]] = {}
    for mixes in by_recipe(chain):
        recipe = built_recipe(mixes[-1][0])
        for source in sorted({name for _, mix in mixes for name in sources_held(mix)}):
            for limit in limits_on_sharing(recipe.sources[source]):
                limited[limit] = list(dict.fromkeys([*limited.get(limit, ()), source]))
    for limit, sources in limited.items():
        subject = f"Each of {', '.join(sources)}" if sources[1:] else f"The source {sources[0]}"
        yield f"{subject} {limit}. Shards hold the text, so check that you may share it."
    if items_left:
        yield (
            f"Documents that were kept share a run of words with {counted(items_left, 'eval item')}"
            ". `decontam show` prints them."
        )
    if unchecked := [mix.name for _, mix in built_unchecked(chain) if not public]:
        yield (
            f"Built before the present eval sets or rules: {', '.join(unchecked)}. Keep the "
            "repository private. With --public, all their steps are checked first."
        )


def _download_line(repo: str, commit: str | None, only: Sequence[str] = ()) -> str:
    words = ["hf", "download", repo, "--repo-type", "dataset"]
    words += ["--revision", commit] if commit else []
    words += [word for glob in only for word in ("--include", glob)]
    return shlex.join([*words, "--local-dir", repo.partition("/")[2]])


def _verify_line(repo: str, mix: str) -> str:
    """`hf download` checks only sizes. The overlap check needs the eval sets, which stay here."""
    return shlex.join(
        ["datatrove", "verify", f"{repo.partition('/')[2]}/{mix}", "--skip", "overlap"]
    )


def _usage(repo: str, mixes: Sequence[str]) -> str:
    # A mix's name is made of letters, digits and a few signs, none of which can end a block.
    folder = f"{repo.partition('/')[2]}/{mixes[-1]}"
    return (
        "## Using it\n\nThese are token shards, in the order in which they are trained on.\n\n"
        f"```sh\n{_download_line(repo, None)}\n{_verify_line(repo, mixes[-1])}\n```\n\n"
        f"```python\nfrom shards import Feed\n\nfor batch in Feed({folder!r}):\n"
        "    x, y = batch.inputs, batch.targets\n```\n"
    )


def _rebuilding(chain: Chain) -> str:
    """Each recipe builds its own mixes, on top of those that the recipes before it built."""
    last = [mixes[-1] for mixes in by_recipe(chain)]
    if not all((folder / RECIPE_FILE).exists() for folder, _ in last):
        return ""
    runs = (["run", mix.name, "--recipe", f"{mix.name}/{RECIPE_FILE}"] for _, mix in last)
    lines = "".join(f"datatrove {shlex.join(each)} --locked\n" for each in runs)
    return (
        f"## Building it again\n\nIn the downloaded folder:\n\n```sh\n{lines}```\n\n"
        "Local sources, local eval sets and Python code are not in this repository. "
        "A recipe that names any needs them beside it.\n"
    )

from dataclasses import replace
from functools import partial

import pyarrow as pa
import pytest

from pipelines._commands.lock import lock
from pipelines._lock.lock import pin_recipe
from pipelines._stages.tokens.encoder import open_encoder
from pipelines._stages.tokens.locate import locate_tokenizer
from pipelines._storage.files import Repo
from pipelines._storage.hub import Hub
from pipelines._storage.listing import model_files
from pipelines._storage.ranges import RangeFile


@pytest.mark.network
def test_gpt2s_main_is_locked_to_a_commit_and_loaded_from_it(tmp_path, cache):
    from huggingface_hub import HfApi

    recipe = tmp_path / "sources.toml"
    recipe.write_text(
        'sources.a.files = "a.jsonl"\n'
        'tokenizer = { repo = "openai-community/gpt2", revision = "main", eos = "<|endoftext|>" }\n'
    )
    (pin,) = lock(recipe=recipe, out=tmp_path / "out").pins
    assert pin.commit == HfApi().model_info("openai-community/gpt2", timeout=60).sha
    files = locate_tokenizer(pin_recipe(recipe, cache, locked=True).tokenizer, tmp_path, cache)
    assert files.json.parent.name == pin.commit
    tokens, _ = open_encoder(files).encode(pa.array(["Hello world"], pa.large_string()))
    assert tokens.tolist() == [15496, 995, 50256]


@pytest.mark.network
def test_ranges_of_a_real_file_equal_its_whole_download(tmp_path, cache):
    """No command reads a model by range, and no dataset can be counted on."""
    model = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    commit, _ = cache.find_commit(Repo("model", model, "main"))
    (file,) = (each for each in model_files(model, commit, cache) if each.name == "tokenizer.json")
    other = Hub(tmp_path / "other")
    whole = other.fetch(replace(file, path=other.folder / "whole")).read_bytes()

    def read(path, start, stop):
        with RangeFile(path) as opened:
            opened.seek(start)
            return opened.read(stop - start)

    for start, stop in (0, 1), (1000, 70_000), (60_000, 90_000), (file.size - 8, file.size):
        assert cache.read_by_range(file, partial(read, start=start, stop=stop)) == whole[start:stop]
    assert not file.path.exists() and cache.lacking(file) > file.size * 0.8
    assert cache.fetch(file).read_bytes() == whole

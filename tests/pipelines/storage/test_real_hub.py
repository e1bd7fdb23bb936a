import pyarrow as pa
import pytest

from pipelines._commands.lock import lock
from pipelines._lock.lock import pin_recipe
from pipelines._stages.tokens.encoder import open_encoder
from pipelines._stages.tokens.locate import locate_tokenizer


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

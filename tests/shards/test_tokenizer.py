import codecs
import json

import pytest

from shards._tokenizer import write_tokenizer


@pytest.mark.parametrize("mark", [b"", codecs.BOM_UTF8])
@pytest.mark.parametrize("vocab", [{"a": 0, "<s>": 1}, [["a", -1.0], ["<s>", 0.0]]])
def test_markers_are_named_whether_they_are_in_the_model_or_added(tmp_path, vocab, mark):
    tables = {"model": {"vocab": vocab}, "added_tokens": [{"id": 2, "content": "</s>"}]}
    content = json.dumps(tables).encode()
    copy, config = write_tokenizer(tmp_path, mark + content, eos=2, bos=1)
    assert copy.read_bytes() == content
    named = json.loads(config.read_text())
    assert (named["eos_token"], named["bos_token"]) == ("</s>", "<s>")

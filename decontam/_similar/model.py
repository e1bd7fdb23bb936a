"""A sentence-embedding model, run by ONNX Runtime on one thread. Costs milliseconds a passage.

Texts go through one at a time. A quantised model scales its activations over the whole batch, so
in a batch a passage's score would depend on its neighbours.
"""

import importlib.util
import json
import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from decontam._errors import DecontamError

MAX_TOKENS = 256

# Vectors are whole numbers of this length. Their products then add up exactly in float32, so a
# score does not depend on how the matrix library splits the sum.
SCALE = 2048

Vectors = NDArray[np.int16]


def require_runtime() -> None:
    if importlib.util.find_spec("onnxruntime") is None:
        raise DecontamError(
            "The rule 'similar' needs ONNX Runtime, which is not installed. "
            "Run `pip install 'cleanmix[similar]'`, or take the rule out of `audit`."
        )


class Model:
    def __init__(self, graph: Path, tokenizer: Path) -> None:
        self._name = graph.name
        # Both libraries raise plain `Exception`s for a file that they cannot use.
        try:
            self._tokenizer = _open_tokenizer(tokenizer)
            self._session = _open_session(graph)
        except Exception as error:
            raise self._unusable(error) from None
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._output = self._session.get_outputs()[0].name

    def embed(self, texts: Sequence[str]) -> Vectors:
        """One row for each text, of which there must be some. Repeats are embedded once."""
        vectors = {text: self._vector(text) for text in dict.fromkeys(texts)}
        return np.stack([vectors[text] for text in texts])

    def _vector(self, text: str) -> Vectors:
        tokens = self._tokenizer.encode(unicodedata.normalize("NFKC", text)).ids
        if len(tokens) > MAX_TOKENS:
            tokens = [*tokens[: MAX_TOKENS - 1], tokens[-1]]  # the last is the closing marker
        ids = np.array([tokens], np.int64)
        given = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        try:
            feed = {name: value for name, value in given.items() if name in self._inputs}
            (states,) = self._session.run([self._output], feed)
        except Exception as error:
            raise self._unusable(error) from None
        mean = states.reshape(-1, states.shape[-1]).mean(axis=0, dtype=np.float64)
        length = np.sqrt(np.square(mean).sum())
        if not 0 < length < np.inf:
            raise self._unusable(f"it gave a vector of length {length}")
        vector: Vectors = np.rint(mean * (SCALE / length)).astype(np.int16)
        return vector

    def _unusable(self, cause: object) -> DecontamError:
        return DecontamError(
            f"decontam.similar: cannot embed text with {self._name}: {cause!s:.300}\n"
            "Set `repo` and `file` to a sentence-embedding model in ONNX format."
        )


def cosines(left: Vectors, right: Vectors) -> NDArray[np.int16]:
    """Every row of `left` against every row of `right`, in thousandths."""
    products = left.astype(np.float32) @ right.astype(np.float32).T
    scores: NDArray[np.int16] = np.rint(products * np.float32(1000 / SCALE**2)).astype(np.int16)
    return np.minimum(scores, 1000)


def _open_session(graph: Path) -> Any:
    # Read once, on import. Without it the official wheels send usage events to Microsoft.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # failures still come back as exceptions
    return onnxruntime.InferenceSession(str(graph), options, ["CPUExecutionProvider"])


def _open_tokenizer(path: Path) -> Any:
    from tokenizers import Tokenizer

    # Embedding models often ship with every text padded and cut to 128 tokens.
    settings = json.loads(path.read_bytes()) | {"padding": None, "truncation": None}
    tokenizer: Any = Tokenizer.from_str(json.dumps(settings))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # 1.x, or 0.2x

"""`special_in_fields = true`: the special tokens that a document spells become their ids."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from pipelines._errors import CleanmixError
from pipelines._read.documents import Documents
from pipelines._read.special import MARK, pattern_of
from pipelines._runtime.keys import key_of
from pipelines._stages.stage import Setting, Steps


@dataclass(frozen=True)
class MarkSpecial:
    tokens: tuple[str, ...]

    @property
    def key(self) -> str:
        return key_of("special_in_fields", self.tokens)

    def apply(self, documents: Documents) -> Documents:
        # The template's own tokens are spelled out first, so that none is marked twice.
        spelled = documents.spelled().view(pa.large_binary())
        marked = pc.replace_substring_regex(spelled, pattern_of(self.tokens), MARK + rb"\0" + MARK)
        return documents.rewritten(marked, has_marks=True)


def steps(setting: Setting) -> Steps:
    """The tokens are those of the part's `special`, or without that all of the tokenizer's."""
    cause = "The tokenizer names none besides `eos` and `bos`."
    try:
        if tokens := (setting.part.special if setting.part else ()) or setting.special_tokens():
            return Steps(edits=(MarkSpecial(tokens),))
    except CleanmixError as error:
        cause = str(error)
    raise CleanmixError(
        f"sources.{setting.source}: `special_in_fields` needs to know the special tokens. {cause} "
        'You can list them beside it, as in special = ["<|im_start|>", "<|im_end|>"].'
    )

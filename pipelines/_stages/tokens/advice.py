"""Where a tokenizer does not suit a recipe, as `plan` and `run` both say it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator

from pipelines._errors import about
from pipelines._recipe.model import Part, Recipe
from pipelines._recipe.templates import parse_template
from pipelines._stages.tokens import TokensStage

_MUCH_UNKNOWN = 0.01


def check_tokenizer(tokens: TokensStage, recipe: Recipe, sources: Iterable[str]) -> list[str]:
    """Fail before any heavy work if it cannot be used. Gives the warnings."""
    warnings: list[str] = []
    for name in sources:
        for part in recipe.sources[name].parts:
            with about(f"sources.{name}.special"):
                for token in part.special:
                    tokens.encoder_for(part.special).control(token)
            warnings += _unlisted(tokens, name, part)
    return list(dict.fromkeys(warnings))


def unknown_warnings(source: str, share: float) -> Iterator[str]:
    """`share` is that of the unknown token in a sample of the source's tokens."""
    if share > _MUCH_UNKNOWN:
        yield (
            f"About {share:.0%} of the tokens of {source} are the tokenizer's unknown token, so "
            "that text is lost. Use one that knows its characters, such as a byte-level BPE."
        )


def _unlisted(tokens: TokensStage, source: str, part: Part) -> Iterator[str]:
    from pipelines._units.special import MARK_CHARACTER, own_text, with_marks

    encoder = tokens.encoder
    texts = own_text(with_marks(parse_template(part.text), part.special))
    plain = MARK_CHARACTER.join(each for text in texts for each in text.split(MARK_CHARACTER)[::2])
    if found := sorted(encoder.special_in(plain), key=plain.index):
        line = json.dumps([*part.special, *found], ensure_ascii=False)
        yield (
            f"The template of {source} spells {' and '.join(found)}, which will be trained on as "
            f"ordinary text. For the ids, add this beside its `text`: special = {line}"
        )
    assert tokens.files is not None
    for marker in filter(None, (tokens.files.eos, tokens.files.bos)):
        if marker in plain:
            yield (
                f"The template of {source} spells {marker}, which will be trained on as ordinary "
                "text. Every document gets that marker anyway, so take it out of the template."
            )

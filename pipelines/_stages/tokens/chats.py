"""Conversations to ids and trained spans, by the same engines as any other text.

Those give no offsets. So a place in the text becomes a place in the ids by counting special
tokens up to it, and then adding up the lengths of the tokens that follow the last of them.
"""

import functools
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate, chain

import msgspec
import numpy as np
import pyarrow as pa

from decontam._arrays import Ints, from_bytes
from pipelines._errors import CleanmixError
from pipelines._read.conversations import edited_turns
from pipelines._read.documents import TURNS, Documents, RowError
from pipelines._read.special import MARK
from pipelines._stages.tokens.chat_template import (
    CHATML,
    CHATML_TOKENS,
    OTHER_TEMPLATE,
    ChatTemplate,
)
from pipelines._stages.tokens.encoder import Encoder, open_json
from pipelines._stages.tokens.engine import Ids
from pipelines._stages.tokens.sandbox import UnrenderedError
from pipelines._stages.tokens.turns import BREAK, Renderer, TrainedSpan
from shards._tokenizer import token_names

_FEW = 10  # so many conversations may all be bad by chance


class ChatEncoder:
    def __init__(self, plain: Encoder, template: ChatTemplate) -> None:
        """`plain` is the recipe's encoder, which would refuse its `eos` inside a document."""
        sealed = plain.sealed
        assert sealed
        tables = msgspec.json.decode(sealed.original)
        # A special token that merges could also make stays ordinary, unless it is asked for.
        used, added = str(template.config), tables.get("added_tokens") or ()
        asked = [e["content"] for e in added if e["special"] and e["content"] in used]
        asked += sealed.hidden
        self._encoder, self._dtype = open_json(sealed.path, None, None, asked), plain.dtype
        self._is_special = self._encoder.special_mask(())
        self._widths = np.zeros(self._encoder.vocab_size, np.int32)
        names = token_names(tables)
        self._widths[list(names)] = list(map(len, names.values()))
        special = {names[each] for each in np.flatnonzero(self._is_special).tolist()}
        if template.source == CHATML and not special.issuperset(CHATML_TOKENS):
            raise CleanmixError(
                f"ChatML needs the special tokens {' and '.join(CHATML_TOKENS)}, which "
                f"{sealed.path} lacks. Use a tokenizer that has them, or name a template of your "
                'own under [tokenizer]:\nchat_template = "chat.jinja"'
            )
        self._renderer = Renderer(template, special)

    def encode(self, documents: Documents) -> tuple[Ids, Ints, Ints]:
        """The ids end to end, how many each conversation has, and the spans in ids, flattened."""
        texts, special_before = [], 0
        openings: dict[tuple[str, ...], int] = {}
        # For each edge of a span: its conversation, the number of the last special token before
        # it or -1, and the number of the text from that token up to the edge, in `openings`.
        edges: list[int] = []
        for number, (text, spans) in enumerate(self._rendered(documents)):
            pieces = self._renderer.special.split(text)  # with the special tokens at odd places
            starts = [0, *accumulate(map(len, pieces))]
            for place in chain(*spans):
                at = bisect_left(starts, place, 1) // 2 * 2
                plain = pieces[at][: max(place - starts[at], 0)]
                opening = ("", pieces[at - 1], plain) if at else (plain,)
                token = special_before + at // 2 - 1 if at else -1
                edges += number, token, openings.setdefault(opening, len(openings))
            special_before += len(pieces) // 2
            texts.append(_marked(pieces))
        ids, lengths = self._encode(texts)
        owners, tokens, numbers = np.array(edges, np.int64).reshape(-1, 3).T
        firsts = np.append(np.flatnonzero(self._is_special[ids]), 0)[tokens]
        firsts = np.where(tokens < 0, (np.cumsum(lengths) - lengths)[owners], firsts)
        offsets = self._offsets(ids)
        opening_ids, counts = self._encode(list(map(_marked, openings)))
        sizes = np.diff(self._offsets(opening_ids)[np.cumsum(counts)], prepend=0)
        places = offsets[firsts] + sizes[numbers]
        # A token that overlaps a span belongs to it.
        found = offsets.searchsorted(places)
        found[::3] = offsets.searchsorted(places[::3], "right") - 1
        return ids.astype(self._dtype), lengths, np.minimum(found, np.cumsum(lengths)[owners])

    def _rendered(self, documents: Documents) -> Iterator[tuple[str, list[TrainedSpan]]]:
        """A skipped conversation has no text. If all would be skipped, the template is wrong."""
        skipped, most = 0, max(len(documents.rows) - 1, _FEW) * documents.skips_bad_rows
        columns = documents.rows.tolist(), documents.beside[TURNS], documents.exact.to_pylist()
        for row, turns, marked in zip(*columns, strict=True):
            try:
                yield self._renderer.render(edited_turns(turns, marked), documents.train_on)
            except UnrenderedError as error:
                if (skipped := skipped + 1) > most:
                    hint = "" if most else ' To leave such rows out, set bad_rows = "skip".'
                    raise RowError(row, f"{error}{hint} {OTHER_TEMPLATE}") from None
                yield "", []
            except (CleanmixError, UnicodeEncodeError) as error:
                raise RowError(row, str(error)) from None

    def _encode(self, texts: list[bytes]) -> tuple[Ids, Ints]:
        """Without the token that the encoder ends each text with."""
        ids, lengths = self._encoder.encode_marked(from_bytes(texts).view(pa.large_binary()))
        return ids[ids != self._encoder.eos], lengths - 1

    def _offsets(self, ids: Ids) -> Ints:
        """Where each token starts and the last one ends, in characters of their names."""
        return np.append(0, np.cumsum(self._widths[ids], dtype=np.int64))


@functools.lru_cache(maxsize=2)
def open_chats(plain: Encoder, template: ChatTemplate) -> ChatEncoder:
    return ChatEncoder(plain, template)


def _marked(pieces: list[str] | tuple[str, ...]) -> bytes:
    return MARK.join([piece.replace(BREAK, "").encode() for piece in pieces])

"""Conversations to ids and trained spans, by the same engines as any other text.

Those give no offsets. So a place in the text becomes a place in the ids by counting special
tokens up to it, and then adding up the lengths of the tokens that follow the last of them.
"""

import functools
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, chain, count

import msgspec
import numpy as np
import pyarrow as pa

from decontam._arrays import Ints, from_bytes
from pipelines._errors import CleanmixError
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
# Past this many characters without a special token, an edge is measured from the one before it.
_CONTEXT = 64
_FROM_START, _FROM_EDGE = -1, -2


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
        self._is_special, names = self._encoder.special_mask(()), token_names(tables)
        if sealed.unknown in names and names[sealed.unknown] in used:
            self._is_special[sealed.unknown] = names[sealed.unknown] in asked
        self._widths = np.zeros(self._encoder.vocab_size, np.int64)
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
        # Texts whose tokens' lengths are needed, in pieces, each with its number.
        measured: defaultdict[tuple[str, ...], int] = defaultdict(count(1).__next__, {(): 0})
        # For each edge of a span: its conversation, the number of the special token that it is
        # measured from, and two texts that differ in length by how far it is from there.
        edges: list[int] = []
        for number, (text, spans) in enumerate(self._rendered(documents)):
            pieces = self._renderer.special.split(text)  # with the special tokens at odd places
            starts, last = [0, *accumulate(map(len, pieces))], 0
            for place in chain(*spans):
                at = bisect_left(starts, place, 1) // 2 * 2
                since = min(last, place) - _CONTEXT
                if starts[at] < since and last <= starts[at + 1]:
                    longer, shorter = (text[since:place],), (text[since:last],)
                    edges += number, _FROM_EDGE, measured[longer], measured[shorter]
                elif at:
                    opening = "", pieces[at - 1], text[starts[at] : place]
                    edges += number, special_before + at // 2 - 1, measured[opening], 0
                else:
                    edges += number, _FROM_START, measured[text[:place],], 0
                last = place
            special_before += len(pieces) // 2
            texts.append(_marked(pieces))
        ids, lengths = self._encode(texts)
        offsets, specials = self._offsets(ids), np.flatnonzero(self._is_special[ids])
        if len(specials) != special_before:
            raise CleanmixError(
                "The chat template uses the token that also stands for unknown text, and a turn "
                f"has such text. So it is not known which tokens to train on. {OTHER_TEMPLATE}"
            )
        owners, origins, more, less = np.array(edges, np.int64).reshape(-1, 4).T
        firsts = (np.cumsum(lengths) - lengths)[owners]
        firsts[origins >= 0] = specials[origins[origins >= 0]]
        measured_ids, counts = self._encode(list(map(_marked, measured)))
        sizes = np.diff(self._offsets(measured_ids)[np.cumsum(counts)], prepend=0)
        places = offsets[firsts] + sizes[more]
        for edge in np.flatnonzero(origins == _FROM_EDGE).tolist():
            places[edge] = places[edge - 1] + sizes[more[edge]] - sizes[less[edge]]
        # A token that overlaps a span belongs to it.
        found = offsets.searchsorted(places)
        found[::3] = offsets.searchsorted(places[::3], "right") - 1
        return ids.astype(self._dtype), lengths, np.minimum(found, np.cumsum(lengths)[owners])

    def _rendered(self, documents: Documents) -> Iterator[tuple[str, list[TrainedSpan]]]:
        """A skipped conversation has no text. If all would be skipped, the template is wrong."""
        skipped, most = 0, max(len(documents.rows) - 1, _FEW) * documents.skips_bad_rows
        for row, turns in zip(documents.rows.tolist(), documents.beside[TURNS], strict=True):
            try:
                yield self._renderer.render(turns, documents.train_on)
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
        return np.append(0, self._widths.take(ids).cumsum())


@functools.lru_cache(maxsize=2)
def open_chats(plain: Encoder, template: ChatTemplate) -> ChatEncoder:
    return ChatEncoder(plain, template)


def _marked(pieces: list[str] | tuple[str, ...]) -> bytes:
    return MARK.join([piece.replace(BREAK, "").encode() for piece in pieces])

"""Scan all the text of each document's row, because `scan --keep` copies all of it.

A hit there that the document lacks becomes one of the document's. Its offsets count on from the
end of the document, so the text that hits refer to is the document followed by its row's text.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from decontam import Scan
from decontam._arrays import Ints, from_texts
from decontam._report.text import ROW_START
from pipelines._read.documents import Documents
from pipelines._recipe.templates import WHOLE_ROW
from pipelines._stages.cuts import Scanner, best_of_each, moved


def add_row_hits(scan: Scan, documents: Documents, scanner: Scanner) -> Scan:
    """If a row is split, its first piece gets the new hits."""
    rows, texts = documents.rows, documents.beside[WHOLE_ROW.column]
    firsts = np.flatnonzero(np.diff(rows, prepend=-1))
    hits = scanner(from_texts(texts[at] for at in firsts.tolist())).hits
    known = set(_identities(scan.hits, rows))
    is_new = np.array([each not in known for each in _identities(hits, rows[firsts])], np.bool_)
    if not is_new.any():
        return scan
    hits = hits.filter(pa.array(is_new))
    own = np.asarray(hits["document"])
    ends = np.add.reduceat(documents.characters, firsts) + len(ROW_START)
    # A source's words are those of its documents, so these hits count as at a document's start.
    hits = moved(hits, firsts[own], ends[own], -np.asarray(hits["word"]))
    dropped = scan.dropped.copy()
    dropped[firsts[own[np.asarray(hits["dropped"])]]] = True
    return Scan(scan.words, dropped, best_of_each(pa.concat_tables([scan.hits, hits])))


def _identities(hits: pa.Table, rows: Ints) -> Iterator[tuple[object, ...]]:
    columns = hits.select(["eval", "item", "rule", "dropped"]).to_pydict().values()
    return zip(rows[np.asarray(hits["document"])].tolist(), *columns, strict=True)

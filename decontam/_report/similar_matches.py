"""The `similar` rule's hits for `decontam show`. Reads only the documents shown."""

from collections.abc import Mapping, Sequence

from decontam._report.evidence import Texts, read_excerpts
from decontam._report.matches import Match
from decontam._report.records import Place
from decontam._similar.findings import SimilarFindings, SimilarHit


def ranked_similar(
    similar: SimilarFindings, source: str | None, wanted: Mapping[str, object]
) -> list[tuple[str, SimilarHit]]:
    """The hits with the `wanted` fields (None is any). Kept documents first, then by score."""
    hits = [
        (name, hit)
        for name, examined in similar.sources.items()
        if source in (None, name)
        for hit in examined.hits
        if all(value in (None, getattr(hit, field)) for field, value in wanted.items())
    ]
    return sorted(hits, key=lambda each: (each[1].gone, -each[1].score))


def read_similar(
    shown: Sequence[tuple[str, SimilarHit]], texts: Texts, context: int
) -> tuple[Match, ...]:
    places = [Place(source, h.part, h.file, h.row, h.start, h.end) for source, h in shown]
    items, excerpts = texts.items(), read_excerpts(places, texts.documents, context)
    return tuple(
        Match(
            place=place,
            eval=hit.eval,
            item=hit.item,
            rules=("similar",),
            coverage=0.0,
            dropped=False,
            eval_item=items[hit.eval][hit.item],
            excerpt=excerpts[place],
            score=hit.score,
        )
        for place, (_, hit) in zip(places, shown, strict=True)
    )

"""A slow, plain packer to compare with, and what a feed's packed rows hold."""

from dataclasses import dataclass
from itertools import combinations, pairwise

from shards import Feed


@dataclass
class Document:
    ids: list
    trained: list  # for each token
    turn_ends: list = ()
    served: int = 0

    def length_in(self, width):
        if not self.turn_ends or len(self.ids) <= width:
            return len(self.ids)
        return max((end for end in self.turn_ends if end <= width), default=0)


def next_size(sizes, room):
    """The larger of the one or two that fill the room best: rather one, or else an even pair."""
    ways = [(size, True, 0, size) for size in sizes]
    ways += [(a + b, False, min(a, b), max(a, b)) for a, b in combinations(sizes, 2)]
    return max((way for way in ways if way[0] <= room), default=[0])[-1]


def plain_rows(documents, width, run=1000):
    """What is left of the documents, as rows of (document, start, stop)."""
    left = [each for each in documents if each.served < each.length_in(width)]
    runs = max(round(len(left) / run), 1)
    rows = []
    for number in range(runs):
        count = -(-len(left) // (runs - number))
        own, left = left[:count], left[count:]
        parts = []
        for each in own:
            start, stop = each.served, each.length_in(width)
            parts.append([])
            while stop - start > width:
                parts[-1].append((each, start, start + width))
                start += width - 1
            parts[-1].append((each, start, stop))
        sizes = [max(stop - start, 2) for *_, (_, start, stop) in parts]
        bins, unplaced = {}, set(range(len(own)))  # by the first document put in
        while unplaced:
            first, room = max(unplaced, key=lambda n: (sizes[n], n)), width
            size = sizes[first]
            while size:
                n = max(n for n in unplaced if sizes[n] == size)
                bins.setdefault(first, []).append(n)
                unplaced.remove(n)
                room -= size
                size = next_size([sizes[n] for n in unplaced], room)
        for _, members in sorted(bins.items()):
            rows += [[part] for n in sorted(members) for part in parts[n][:-1]]
            rows.append([parts[n][-1] for n in sorted(members)])
    return rows


class PlainStream:
    """`epochs` gives each epoch's documents, in order."""

    def __init__(self, epochs, run=1000):
        self.epochs, self.run = iter(epochs), run
        self.documents, self.rows, self.width = [], [], None

    def take(self, width):
        """A row, as a list of (ids, trained)."""
        if width != self.width:
            self.rows, self.width = plain_rows(self.documents, width, self.run), width
        while not self.rows:
            self.documents = next(self.epochs)
            self.rows = plain_rows(self.documents, width, self.run)
        row = self.rows.pop(0)
        for each, _, stop in row:
            each.served = stop - 1 if stop < each.length_in(width) else len(each.ids)
        return [
            (d.ids[start:stop], [False, *d.trained[start + 1 : stop]]) for d, start, stop in row
        ]


def segments_of(batch):
    """For each row, a list of (ids, trained), by the batch's public members. Without padding."""
    for tokens, positions, mask in zip(
        batch.tokens.tolist(), batch.position_ids.tolist(), batch.loss_mask.tolist(), strict=True
    ):
        trained, edges = [False, *mask], [n for n, each in enumerate(positions) if not each]
        found = [(tokens[a:b], trained[a:b]) for a, b in pairwise([*edges, len(tokens)])]
        ids, is_trained = found[-1]
        if not any(is_trained):
            assert set(found.pop()[0]) == {batch.eos}
        elif ids[-1] == batch.eos and not is_trained[-1]:  # padding that is no input
            found[-1] = ids[:-1], is_trained[:-1]
        yield found


def rows_of(folder, source):
    feed = Feed(folder)
    return [
        row
        for batch in feed
        for number, row in zip(batch.sources, segments_of(batch), strict=True)
        if feed.sources[number] == source
    ]

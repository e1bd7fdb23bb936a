"""Xet's servers on loopback, for the real hf_xet. They serve the large files of a stand-in Hub.

A file is stored in blocks, each a run of chunks that have a header of 8 bytes.
"""

import re

from .standin import SIGNED, Large, Reply, StandIn

CHUNK = 64 << 10
BLOCK = 1024 * CHUNK
_HEADER = 8


class Xet(StandIn):
    def __init__(self, hub):
        super().__init__()
        self.blobs, hub.xet = hub.blobs, self

    def answer(self, method, url, headers, body):
        found = re.match(r"/(v2/reconstructions|blocks)/(\w+)(?:/(\d+))?", url)
        if not found:
            return Reply(404)
        content = self.blobs[found[2]]
        data = memoryview(content.data if isinstance(content, Large) else content)
        first, last = map(int, re.findall(r"\d+", headers.get("Range", f"0-{len(data)}")))
        if found[1] == "blocks":
            block = data[int(found[3]) :][:BLOCK]
            starts = range(first // (CHUNK + _HEADER) * CHUNK, len(block), CHUNK)
            count = -((first - last) // (CHUNK + _HEADER))
            return Reply(206, b"".join(_framed(block[at : at + CHUNK]) for at in starts[:count]))
        if first >= len(data):
            return Reply(416)
        return Reply(body=self._reconstruction(found[2], len(data), first, last))

    def _reconstruction(self, name, size, first, last):
        begin, end = first // CHUNK * CHUNK, min((last // CHUNK + 1) * CHUNK, size)
        terms, blocks = [], {}
        for block in range(begin // BLOCK * BLOCK, end, BLOCK):
            start, stop = max(begin - block, 0), min(end - block, BLOCK)
            chunks = {"start": start // CHUNK, "end": -(-stop // CHUNK)}
            stored = {
                "start": start + chunks["start"] * _HEADER,
                "end": stop + chunks["end"] * _HEADER - 1,
            }
            key, url = f"{name[:48]}{block:016x}", f"{self.url}/blocks/{name}/{block}?{SIGNED}"
            terms.append({"hash": key, "unpacked_length": stop - start, "range": chunks})
            blocks[key] = [{"url": url, "ranges": [{"chunks": chunks, "bytes": stored}]}]
        return {"offset_into_first_range": first - begin, "terms": terms, "xorbs": blocks}


def _framed(chunk):
    """With a version, its stored length, no compression, and its own length."""
    return 2 * (b"\0" + len(chunk).to_bytes(3, "little")) + chunk

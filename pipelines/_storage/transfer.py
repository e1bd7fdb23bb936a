"""Bring the bytes of a Hub file here: over HTTP, or through Xet where they are many.

The resolver is asked once for a file's signed address, which then serves any range until it
expires. A transfer that breaks goes on from the last byte that arrived.
"""

import io
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Generator
from contextlib import closing
from datetime import timedelta
from functools import partial
from importlib.util import find_spec
from typing import Any

from huggingface_hub import (
    HfFileMetadata,
    constants,
    errors,
    get_hf_file_metadata,
    get_session,
    hf_hub_url,
)
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, httpx

from pipelines._runtime.progress import note
from pipelines._runtime.tasks import environment
from pipelines._storage import client, failures
from pipelines._storage.files import File, RangeRefusedError
from pipelines._storage.ranges import Range

_MOST_EXPIRIES = 3  # in a row, with no byte between them
_LEAST_XET_BYTES = 64 << 20  # for a part of a file, since Xet takes more requests to start
_XET_SETTINGS = {
    # By default it takes up to a quarter of the machine's memory.
    "reconstruction.download_buffer_size": 128 << 20,
    "reconstruction.download_buffer_perfile_size": 0,
    "reconstruction.download_buffer_limit": 128 << 20,
    # By default it is silent for minutes behind a firewall. HTTP takes over where it gives up.
    "client.retry_max_attempts": 1,
    "client.retry_base_delay": timedelta(seconds=0.5),
    "client.connect_timeout": timedelta(seconds=5),
    "client.read_timeout": timedelta(seconds=30),
    "telemetry.enabled": False,
}

Chunks = Generator[bytes, None, None]


class Transfers:
    """Those of one command. Safe to share among threads."""

    def __init__(self, stopped: threading.Event) -> None:
        self._stopped = stopped
        self._addresses: dict[File, HfFileMetadata] = {}
        self._resolving: dict[File, threading.Lock] = defaultdict(threading.Lock)
        self._xet: Any = None
        self._xet_groups: dict[str, Any] = {}
        self._xet_lock = threading.Lock()
        self._has_xet = not constants.HF_HUB_DISABLE_XET and find_spec("hf_xet") is not None

    def copy(
        self, file: File, wanted: Range, write: Callable[[bytes], object], *, ranged: bool
    ) -> None:
        """Raises `RangeRefusedError` if a range was asked for, and something else came.

        Without `ranged`, the whole file is asked for, and the bytes before `wanted` are dropped.
        """
        assert file.repo is not None
        at, stop = wanted

        def attempt() -> None:
            nonlocal at
            start = at
            try:
                with closing(self._chunks(file, (at, stop), ranged)) as chunks:
                    for chunk in chunks:
                        client.pause(0)
                        if at + len(chunk) > stop:
                            raise ValueError("more bytes came than the Hub lists")
                        write(chunk)
                        at += len(chunk)
                if at < stop:
                    raise client.TransferError("the reply ended early")
            except Exception as error:
                # A try that gains ground does not count towards the limit.
                if at == start or not client.is_temporary(error):
                    raise

        explain = partial(failures.of_reading, repo=file.repo, name=file.name)
        while at < stop:
            client.persist(attempt, self._stopped, explain)

    def _chunks(self, file: File, wanted: Range, ranged: bool) -> Chunks:
        at, stop = wanted
        address = self._address(file)
        is_long = stop - at >= min(file.size, _LEAST_XET_BYTES)
        for chunk in self._through_xet(file, address, wanted) if is_long else ():
            at += len(chunk)
            yield chunk
        for expiries in range(_MOST_EXPIRIES + 1) if at < stop else ():
            try:
                yield from _over_http(file, address.location, (at, stop), ranged)
                return
            except errors.HfHubHTTPError as error:
                if error.response.status_code != 403 or expiries == _MOST_EXPIRIES:
                    raise
                address = self._address(file, expired=address)

    def _address(self, file: File, expired: HfFileMetadata | None = None) -> HfFileMetadata:
        """Threads that find the same address expired share one request for the next."""
        repo = file.repo
        assert repo is not None
        with self._resolving[file]:
            if self._addresses.get(file, expired) is expired:
                url = hf_hub_url(repo.name, file.name, repo_type=repo.kind, revision=repo.revision)
                # With the client's own Accept, the Hub may describe the file and give no address.
                self._addresses[file] = get_hf_file_metadata(
                    url, library_name=client.NAME, headers={"Accept": "*/*"}
                )
            return self._addresses[file]

    def _through_xet(self, file: File, address: HfFileMetadata, wanted: Range) -> Chunks:
        """As many of the bytes as it gives. Once it has failed, it is not tried again."""
        offer = address.xet_file_data
        if not (self._has_xet and offer and _is_the_hubs(offer.refresh_route)):
            return
        left = wanted[1] - wanted[0]
        try:
            for block in self._xet_stream(offer, file.size, wanted):
                left -= len(block)
                yield from iter(partial(io.BytesIO(block).read, 1 << 20), b"")
                del block  # it may have 64 MB, and the wait for the next may be long
            if left > 0:  # a refused stream sometimes ends with no error
                raise client.TransferError("its stream ended early")
        except Exception as error:  # its errors have no common type
            with self._xet_lock:
                is_first, self._has_xet = self._has_xet, False
            if is_first and not self._stopped.is_set():
                note(f"Xet failed ({failures.scrub(error)}). The downloads go on over HTTP.")

    def _xet_stream(self, offer: Any, size: int, wanted: Range) -> Any:
        with self._xet_lock:
            # Its log, which it opens when it is imported, would quote signed addresses.
            with environment({"RUST_LOG": os.environ.get("RUST_LOG", "off")}):
                import hf_xet
            # One session bounds the memory of all downloads, and a group needs one access token.
            self._xet = self._xet or hf_xet.XetSession(
                hf_xet.XetConfig().with_config(_XET_SETTINGS)
            )
            if offer.refresh_route not in self._xet_groups:
                self._xet_groups[offer.refresh_route] = self._xet.new_download_stream_group(
                    token_refresh_url=offer.refresh_route,
                    token_refresh_headers=build_hf_headers(library_name=client.NAME),
                )
        group = self._xet_groups[offer.refresh_route]
        return group.download_stream(hf_xet.XetFileInfo(offer.file_hash, size), *wanted)


def _over_http(file: File, url: str, wanted: Range, ranged: bool) -> Chunks:
    (start, stop), is_part = wanted, ranged and wanted != (0, file.size)
    headers = build_hf_headers(token=None if _is_the_hubs(url) else False, library_name=client.NAME)
    if is_part:
        headers |= {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
    with get_session().stream("GET", url, headers=headers) as reply:
        if is_part and (reply.is_success or reply.status_code == 416):
            expected = {
                "Content-Range": f"bytes {start}-{stop - 1}/{file.size}",
                "Content-Length": reply.headers.get("Content-Length") and str(stop - start),
                "Content-Encoding": None,
            }
            is_as_asked = all(reply.headers.get(key) == own for key, own in expected.items())
            if reply.status_code != 206 or not is_as_asked:
                raise RangeRefusedError
        hf_raise_for_status(reply)
        unwanted = 0 if is_part else start
        for chunk in reply.iter_bytes():
            yield chunk[unwanted:]
            unwanted = max(unwanted - len(chunk), 0)


def _is_the_hubs(url: str) -> bool:
    """Whether the token may be sent there."""
    ours, theirs = httpx.URL(constants.ENDPOINT), httpx.URL(url)
    return bool((ours.scheme, ours.netloc) == (theirs.scheme, theirs.netloc))

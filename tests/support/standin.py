"""A Hub on loopback, for the real huggingface_hub client: commits, listings, files and uploads.

Import the fixture `hub`. It points this process and its children at a fresh stand-in.
"""

import base64
import hashlib
import json
import re
import sys
import threading
import time
from dataclasses import dataclass, field
from fnmatch import fnmatch
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

import pytest

TOKEN = "hf_standInSecretThatMustNotLeak0123456789"
SIGNED = "signedSecret"  # in the address of every large file
TRIES = 7  # as the manual says
_IN_LFS = (".parquet", ".arrow", ".zst", ".gz", ".onnx", ".bin")


@dataclass
class Repository:
    commits: dict = field(default_factory=dict)  # commit -> {path: bytes}
    branches: dict = field(default_factory=dict)
    gated: bool = False
    private: bool = False

    def files(self, revision="main"):
        return self.commits.get(self.branches.get(revision, revision))


@dataclass
class Reply:
    status: int = 200
    body: object = b""
    headers: dict = field(default_factory=dict)


def refusal(status, code):
    return Reply(status, {"error": code}, {"X-Error-Code": code, "X-Error-Message": code})


@dataclass
class Large:
    """The content of a file that is too large to hash for each request, such as a memory map."""

    data: object
    sha256: str

    def __len__(self):
        return len(self.data)


def checksum(path, content, git=hashlib.sha1):
    if isinstance(content, Large):
        return content.sha256
    if path.endswith(_IN_LFS):
        return hashlib.sha256(content).hexdigest()
    return git(b"blob %d\0" % len(content) + content).hexdigest()


class StandIn:
    def __init__(self):
        self.repos, self.renamed, self.blobs = {}, {}, {}
        self.requests = []  # (method, decoded path, headers)
        self.sent = []  # (decoded path, first byte, the one after the last) of files' contents
        self.page, self.delay = 1000, 0  # the seconds that each request waits
        self.git = hashlib.sha1
        self.answers_ranges = True
        self.signature = 0  # an address with an earlier one has expired
        self.xet = None  # a server that holds the large files too
        self.closed = threading.Event()
        self.faults, self._listed = [], {}
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        # The client treats a redirect to another host name as one to the store of large files.
        self.cdn = self.url.replace("127.0.0.1", "localhost")
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def add(self, name, files, *, kind="dataset", branch="main", commit=None):
        """Make a commit that holds exactly these files, and move the branch to it."""
        repo = self.repos.setdefault((kind, name), Repository())
        commit = commit or self.git(f"{name} {len(repo.commits)}".encode()).hexdigest()
        repo.commits[commit] = {
            p: c.encode() if isinstance(c, str) else c for p, c in files.items()
        }
        repo.branches[branch] = commit
        return commit

    def fail(self, path, *faults):
        """Spoil the next requests whose path holds `path`, one for each fault.

        A fault is a Reply, a status, None (no fault), or one of "cut" (half of the body), "stall"
        (no reply), "trickle" (half, then silence), "flip" (one wrong byte), "whole" (no range),
        "shifted" (another range), "short" (half of the body, and that length), "expire".
        """
        self.faults += [(path, fault) for fault in faults]

    def asked(self, part=""):
        return [path for _, path, _ in self.requests if part in path]

    def downloads(self, name=""):
        """The path in its repository of each file asked for."""
        started = [path for method, path, _ in self.requests if method == "HEAD"]
        return [re.sub(r".*/resolve/\w+/", "", p) for p in started if f"{name}/resolve/" in p]

    def fetched(self, part=""):
        """The bytes sent of the files whose path holds `part`."""
        return sum(stop - start for path, start, stop in self.sent if part in path)

    def close(self):
        if not self.closed.is_set():
            self.closed.set()
            self._server.shutdown()
            self._server.server_close()

    def take_fault(self, path):
        for index, (part, _) in enumerate(self.faults):
            if part in path:
                return self.faults.pop(index)[1]
        return None

    def answer(self, method, url, headers, body):
        path, query = urlsplit(url).path, parse_qs(urlsplit(url).query)
        signed_in = headers.get("Authorization") == f"Bearer {TOKEN}"
        if path.startswith("/cdn/"):
            if method == "GET" and query.get("signature") != [f"{SIGNED}{self.signature}"]:
                return Reply(403, b"Request has expired")
            return self._blob(method, path.split("/")[2], headers, body)
        if path == "/xet-token":
            return Reply(body={"casUrl": self.xet.url, "accessToken": "xet", "exp": 2**32})
        if path == "/api/validate-yaml":
            return Reply(body={})
        if method == "POST" and not signed_in:
            return Reply(401, {"error": "Invalid credentials in Authorization header"})
        if path == "/api/repos/create":
            return self._create(json.loads(body))
        found = re.fullmatch(
            r"(?:/api)?(?:/(dataset|model)s)?/([^/]+/[^/]+?)(?:\.git)?(?:/(\w+)/([^/]+)/?(.*))?",
            path,
        )
        kind, name, verb = found[1] or "model", found[2], found[3] or "revision"
        revision, inner = unquote(found[4] or "main"), unquote(found[5] or "")
        if name in self.renamed:
            return Reply(307, headers={"Location": url.replace(name, self.renamed[name], 1)})
        repo = self.repos.get((kind, name))
        if repo is None or (repo.private and not signed_in):
            return refusal(404 if signed_in else 401, "RepoNotFound")
        if verb == "info":
            return self._lfs_batch(json.loads(body))
        if (files := repo.files(revision)) is None:
            return refusal(404, "RevisionNotFound")
        commit, barred = repo.branches.get(revision, revision), repo.gated and not signed_in
        if verb == "revision":
            siblings = [{"rfilename": each} for each in files if "expand" not in query]
            info = {"id": name, "sha": commit, "private": repo.private, "siblings": siblings}
            return Reply(body=info)
        if verb == "tree":
            return self._tree(files, inner, path, query, barred)
        if verb == "resolve":
            reply = refusal(401, "GatedRepo") if barred else self._file(files, inner, headers)
            reply.headers["X-Repo-Commit"] = commit
            return reply
        if verb == "preupload":
            return self._preupload(files, json.loads(body))
        return self._commit(name, files, commit, body)

    def _tree(self, files, folder, path, query, barred):
        key = id(files), folder, query["recursive"][0].lower() == "true"
        entries = self._listed[key] = self._listed.get(key) or _entries(files, *key[1:])
        if folder and not entries:
            return refusal(404, "EntryNotFound")
        start = int(query.get("cursor", [0])[0])
        page = [
            _record(name, files[name], barred, self.git) if is_file else _folder(name)
            for name, is_file in entries[start : start + self.page]
        ]
        following = f"{path}?recursive={query['recursive'][0]}&cursor={start + self.page}"
        link = {"Link": f'<{self.url}{following}>; rel="next"'}
        return Reply(body=page, headers=link if start + self.page < len(entries) else {})

    def _file(self, files, name, headers):
        if name not in files:
            return refusal(404, "EntryNotFound")
        oid = checksum(name, files[name], self.git)
        if not name.endswith(_IN_LFS):
            reply = _ranged(files[name], headers)
            reply.headers["ETag"] = f'"{oid}"'
            return reply
        self.blobs[oid] = files[name]
        address = f"{self.cdn}/cdn/{oid}/{quote(name)}?signature={SIGNED}{self.signature}"
        linked = {"X-Linked-Etag": f'"{oid}"', "X-Linked-Size": len(files[name])}
        if self.xet:
            linked |= {"X-Xet-Hash": oid, "X-Xet-Refresh-Route": f"{self.url}/xet-token"}
        return Reply(302, headers={"Location": address, **linked})

    def _blob(self, method, oid, headers, body):
        if method == "PUT":
            self.blobs[oid] = body
            return Reply()
        return _ranged(self.blobs[oid], headers)

    def _create(self, asked):
        name = f"{asked['organization']}/{asked['name']}"
        reply = {"url": f"{self.url}/datasets/{name}"}
        if (asked["type"], name) in self.repos:
            return Reply(409, reply)
        self.add(name, {".gitattributes": ""}, kind=asked["type"])
        private = asked.get("visibility") == "private" or bool(asked.get("private"))
        self.repos[asked["type"], name].private = private
        return Reply(body=reply)

    def _preupload(self, files, asked):
        ignored = files.get(".gitignore", b"").decode().split()
        modes = [
            {
                "path": path,
                "uploadMode": "lfs" if path.endswith(_IN_LFS) else "regular",
                "shouldIgnore": any(fnmatch(path, glob) for glob in ignored),
                "oid": checksum(path, files[path]) if path in files else None,
            }
            for path in (each["path"] for each in asked["files"])
        ]
        return Reply(body={"files": modes})

    def _lfs_batch(self, asked):
        objects = [
            each | {"actions": {"upload": {"href": f"{self.url}/cdn/{each['oid']}?signature=1"}}}
            if each["oid"] not in self.blobs
            else each
            for each in asked["objects"]
        ]
        return Reply(body={"transfer": "basic", "objects": objects})

    def _commit(self, name, files, head, body):
        header, *changes = (json.loads(line) for line in body.splitlines())
        if header["value"].get("parentCommit", head) != head:
            return Reply(412, {"error": "A commit has happened since"})
        files = dict(files)
        for kind, value in ((change["key"], change["value"]) for change in changes):
            if kind == "lfsFile":
                files[value["path"]] = self.blobs[value["oid"]]
            elif kind == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif files.pop(value["path"], None) is None:
                return refusal(404, "EntryNotFound")
        commit = self.add(name, files)
        url = f"{self.url}/datasets/{name}/commit/{commit}"
        return Reply(body={"commitOid": commit, "commitUrl": url})


def _entries(files, folder, deep):
    """Each path in the folder, and whether it is a file."""
    prefix, entries = f"{folder}/" if folder else "", {}
    first = prefix.count("/") + 1
    for steps in (name.split("/") for name in sorted(files) if name.startswith(prefix)):
        for depth in range(first, (len(steps) if deep else first) + 1):
            entries["/".join(steps[:depth])] = depth == len(steps)
    return list(entries.items())


def _folder(name):
    return {"type": "directory", "path": name, "size": 0, "oid": checksum("", name.encode())}


def _record(name, content, barred, git):
    oid = checksum(name, content, git)
    record = {"type": "file", "path": name, "size": len(content), "oid": oid}
    if name.endswith(_IN_LFS):
        pointer = {"oid": "*" * 64 if barred else oid, "size": len(content), "pointerSize": 130}
        record |= {"oid": git(oid.encode()).hexdigest(), "lfs": pointer}
    return record


def _ranged(content, headers):
    data = memoryview(content.data if isinstance(content, Large) else content)
    if "Range" not in headers:
        return Reply(body=data)
    first, last = headers["Range"].removeprefix("bytes=").split("-")
    first, last = int(first), min(int(last or len(data)), len(data) - 1)
    stated = {"Content-Range": f"bytes {first}-{last}/{len(data)}"}
    return Reply(206, data[first : last + 1], stated)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, address):
        """A client that hangs up is no news."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, address)


class _Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        hub, path = self.server.hub, unquote(urlsplit(self.path).path)
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        hub.requests.append((self.command, path, dict(self.headers)))
        fault = hub.take_fault(path)
        if fault == "stall":
            hub.closed.wait()
            return
        time.sleep(hub.delay)
        hub.signature += fault == "expire"
        if fault == "whole" or not hub.answers_ranges:
            del self.headers["Range"]
        if fault == "shifted":
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            self.headers.replace_header("Range", f"bytes={first - 1}-{last - 1}")
        if isinstance(fault, int | Reply):
            reply = Reply(fault, {}) if isinstance(fault, int) else fault
        else:
            reply = hub.answer(self.command, self.path, self.headers, sent)
        is_raw = isinstance(reply.body, bytes | memoryview)
        body = reply.body if is_raw else json.dumps(reply.body).encode()
        body = body[: len(body) // 2] if fault == "short" else body
        self.send_response(reply.status)
        kind = "application/octet-stream" if is_raw else "application/json"
        for key, value in {
            "Content-Length": len(body),
            "Content-Type": kind,
            **reply.headers,
        }.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "HEAD":
            return
        if fault == "flip":
            body = bytes(body[:-1]) + bytes([body[-1] ^ 1])
        body = body[: len(body) // 2] if fault in ("cut", "trickle") else body
        if isinstance(reply.body, memoryview):
            first = int(re.search(r"\d+", reply.headers.get("Content-Range", "0"))[0])
            hub.sent.append((path, first, first + len(body)))
        self.wfile.write(body)
        if fault == "trickle":
            hub.closed.wait()

    do_GET = do_HEAD = do_POST = do_PUT = handle_any

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path_factory):
    from huggingface_hub import constants

    standin, home = StandIn(), tmp_path_factory.mktemp("hf_home")
    for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    environment = {"HF_ENDPOINT": standin.url, "HF_HOME": str(home), "HF_HUB_DISABLE_XET": "1"}
    environment["HF_HUB_DISABLE_TELEMETRY"] = "1"  # it makes a request of its own, once a process
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    # The client has read the environment already.
    template = standin.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", standin.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(home / "token"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr("pipelines._storage.client.FIRST_WAIT_SECONDS", 0.001)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home / "hub"))
    standin.home = home
    yield standin
    standin.close()


@pytest.fixture
def impatient(monkeypatch):
    """A reply counts as stalled after a moment, and a call is tried twice."""
    monkeypatch.setattr("pipelines._storage.client.SILENCE_SECONDS", 0.3)
    monkeypatch.setattr("pipelines._storage.client.TRIES", 2)

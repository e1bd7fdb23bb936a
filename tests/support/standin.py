"""A Hub on loopback, for the real huggingface_hub client: commits, listings, files and uploads.

Import the fixture `hub`. It points this process and its children at a fresh stand-in.
"""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, quote, unquote, urlsplit

import pytest

TOKEN = "hf_standInSecretThatMustNotLeak0123456789"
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


def checksum(path, content):
    if path.endswith(_IN_LFS):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class StandIn:
    def __init__(self):
        self.repos, self.renamed, self.blobs = {}, {}, {}
        self.requests = []  # (method, decoded path, headers)
        self.page = 1000
        self.closed = threading.Event()
        self._faults, self._listed = [], {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        # The client treats a redirect to another host name as one to the store of large files.
        self.cdn = self.url.replace("127.0.0.1", "localhost")
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def add(self, name, files, *, kind="dataset", branch="main", commit=None):
        """Make a commit that holds exactly these files, and move the branch to it."""
        repo = self.repos.setdefault((kind, name), Repository())
        commit = commit or hashlib.sha1(f"{name} {len(repo.commits)}".encode()).hexdigest()
        repo.commits[commit] = {
            p: c.encode() if isinstance(c, str) else c for p, c in files.items()
        }
        repo.branches[branch] = commit
        return commit

    def fail(self, path, *faults):
        """Spoil the next requests whose path holds `path`, one for each fault.

        A fault is a Reply, a status, None (no fault), or one of "cut" (half of the body), "stall"
        (no reply), "trickle" (half, then silence), "flip" (one wrong byte), "whole" (no range).
        """
        self._faults += [(path, fault) for fault in faults]

    def asked(self, part=""):
        return [path for _, path, _ in self.requests if part in path]

    def downloads(self, name=""):
        """The path in its repository of each file asked for."""
        started = [path for method, path, _ in self.requests if method == "HEAD"]
        return [re.sub(r".*/resolve/\w+/", "", p) for p in started if f"{name}/resolve/" in p]

    def close(self):
        if not self.closed.is_set():
            self.closed.set()
            self._server.shutdown()
            self._server.server_close()

    def take_fault(self, path):
        for index, (part, _) in enumerate(self._faults):
            if part in path:
                return self._faults.pop(index)[1]
        return None

    def answer(self, method, url, headers, body):
        path, query = urlsplit(url).path, parse_qs(urlsplit(url).query)
        signed_in = headers.get("Authorization") == f"Bearer {TOKEN}"
        if path.startswith("/cdn/"):
            return self._blob(method, path.split("/")[2], headers, body)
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
            _record(name, files[name], barred) if is_file else _folder(name)
            for name, is_file in entries[start : start + self.page]
        ]
        following = f"{path}?recursive={query['recursive'][0]}&cursor={start + self.page}"
        link = {"Link": f'<{self.url}{following}>; rel="next"'}
        return Reply(body=page, headers=link if start + self.page < len(entries) else {})

    def _file(self, files, name, headers):
        if name not in files:
            return refusal(404, "EntryNotFound")
        oid = checksum(name, files[name])
        if not name.endswith(_IN_LFS):
            return replace(_ranged(files[name], headers), headers={"ETag": f'"{oid}"'})
        self.blobs[oid] = files[name]
        linked = {"X-Linked-Etag": f'"{oid}"', "X-Linked-Size": len(files[name])}
        return Reply(302, headers={"Location": f"{self.cdn}/cdn/{oid}/{quote(name)}", **linked})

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


def _record(name, content, barred):
    record = {"type": "file", "path": name, "size": len(content), "oid": checksum("", content)}
    if name.endswith(_IN_LFS):
        oid = "*" * 64 if barred else checksum(name, content)
        record["lfs"] = {"oid": oid, "size": len(content), "pointerSize": 130}
    return record


def _ranged(content, headers):
    if "Range" not in headers:
        return Reply(body=content)
    return Reply(206, content[int(headers["Range"].removeprefix("bytes=").rstrip("-")) :])


class _Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        hub, path = self.server.hub, unquote(urlsplit(self.path).path)
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        hub.requests.append((self.command, path, dict(self.headers)))
        fault = hub.take_fault(path)
        if fault == "stall":
            hub.closed.wait()
            return
        if fault == "whole":
            del self.headers["Range"]
        if isinstance(fault, int | Reply):
            reply = Reply(fault, {}) if isinstance(fault, int) else fault
        else:
            reply = hub.answer(self.command, self.path, self.headers, sent)
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        kind = "application/octet-stream" if body is reply.body else "application/json"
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
            body = body[:-1] + bytes([body[-1] ^ 1])
        self.wfile.write(body[: len(body) // 2] if fault in ("cut", "trickle") else body)
        if fault == "trickle":
            hub.closed.wait()

    do_GET = do_HEAD = do_POST = do_PUT = handle_any

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path_factory):
    from huggingface_hub import constants, file_download
    from huggingface_hub.utils import _http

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
    # The client keeps only whole chunks of a cut reply, and pauses before it tries again.
    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 1000)
    for module in (file_download, _http):
        monkeypatch.setattr(module, "time", SimpleNamespace(sleep=lambda _: None))
    standin.home = home
    yield standin
    standin.close()


@pytest.fixture
def impatient(monkeypatch):
    """A reply counts as stalled after a moment, and a call is tried twice."""
    monkeypatch.setattr("pipelines._storage.client.SILENCE_SECONDS", 0.3)
    monkeypatch.setattr("pipelines._storage.client.TRIES", 2)

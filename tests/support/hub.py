"""A hub on loopback that follows the protocol as the huggingface_hub client speaks it."""

import base64
import hashlib
import json
import math
import re
import threading
import time
from dataclasses import dataclass, field
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlencode, urlparse

LARGE = 1000
"""From this size on a file is kept as LFS: known by its SHA-256, and served through a redirect."""
SENT_AT_ONCE = 1 << 20


@cache
def sha256(data):
    return hashlib.sha256(data).hexdigest()


@cache
def blob_id(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


@dataclass
class Repo:
    commits: dict = field(default_factory=dict)
    branches: dict = field(default_factory=dict)
    gated: bool = False
    private: bool = False
    accepted: set = field(default_factory=set)


class Hub(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.tokens, self.large = {}, set(), {}
        self.downloads = []
        """(name, first byte) of each file body that was asked for."""
        self.faults = []
        """Used up one for each download: a status, "cut", "corrupt", "slow", "expire" or None."""
        self.spoil_uploads = False
        self.narrow_tokens = set()
        """Fine-grained tokens that may read no gated or private repo."""
        self.renewals = {}
        """The token that each refresh token is exchanged for, once."""
        self.quota = None
        """(requests, seconds): how often files may be asked for in each window."""
        self.window_ends, self.asked, self.refused = 0, 0, 0
        self.serves_ranges, self.most_without_range = True, 50 * 10**9
        self.signature, self.storage_saw_tokens = 0, set()
        """Addresses of large files expire when the signature changes."""
        self.bytes_per_second, self.latency = None, 0
        """The limit of each connection, and the seconds before each answer."""
        self.lock, self.closed = threading.Lock(), False
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients are killed on purpose."""

    def close(self):
        self.closed = True
        self.shutdown()
        self.server_close()

    def put(self, name, files, kind="model", branch="main", **access):
        """Commit `files` on top of the branch; returns the commit."""
        repo = self.repos.setdefault((kind, name), Repo(**access))
        tree = repo.commits.get(repo.branches.get(branch), {}) | files
        commit = hashlib.sha1(repr([len(repo.commits), [(n, sha256(d)) for n, d in tree.items()]]).encode())
        repo.commits[commit.hexdigest()], repo.branches[branch] = tree, commit.hexdigest()
        self.large.update({sha256(data): data for data in files.values()})
        return commit.hexdigest()


def _entry(name, data):
    lfs = {"lfs": {"oid": sha256(data), "size": len(data), "pointerSize": 130}} if len(data) >= LARGE else {}
    return {"type": "file", "path": name, "size": len(data), "oid": blob_id(data), **lfs}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def reply(self, status, body=b"", headers=None, length=None):
        body = body if isinstance(body, bytes | memoryview) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {
            "Content-Length": len(body) if length is None else length,
            **self.rate_limit,
            **(headers or {}),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.send_body(body)

    def send_body(self, body):
        started, rate = time.monotonic(), self.server.bytes_per_second
        for start in range(0, len(body), SENT_AT_ONCE):
            if rate:
                time.sleep(max(0, started + start / rate - time.monotonic()))
            self.wfile.write(body[start : start + SENT_AT_ONCE])

    def within_quota(self):
        hub, (allowed, seconds) = self.server, self.server.quota
        with hub.lock:
            if (now := time.monotonic()) >= hub.window_ends:
                hub.window_ends, hub.asked = now + seconds, 0
            hub.asked += 1
            hub.refused += hub.asked > allowed
            left = f"r={max(0, allowed - hub.asked)};t={math.floor(hub.window_ends - now)}"
            policy = f'"fixed window";"resolvers";q={allowed};w={seconds}'
            self.rate_limit = {"RateLimit": f'"resolvers";{left}', "RateLimit-Policy": policy}
            return hub.asked <= allowed

    def refuse(self, status, code):
        self.reply(status, {"error": code}, {"X-Error-Code": code})

    def route(self):
        hub, url = self.server, urlparse(self.path)
        self.rate_limit, self.close_connection = {}, self.close_connection or hub.closed
        if hub.closed:
            return None
        time.sleep(hub.latency)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.token = self.headers.get("Authorization", "").removeprefix("Bearer ") or None
        if url.path.startswith("/lfs/"):
            return self.large_file(url.path[5:], parse_qs(url.query))
        if url.path == "/oauth/token":
            renewed = hub.renewals.pop(parse_qs(self.body.decode())["refresh_token"][0])
            hub.tokens.add(renewed)
            return self.reply(200, {"access_token": renewed, "expires_in": 30 * 24 * 3600})
        if self.token and self.token not in hub.tokens:
            return self.reply(401, {}, {"X-Error-Message": "Invalid credentials in Authorization header"})
        if url.path == "/api/repos/create":
            return self.create(json.loads(self.body))
        if url.path == "/api/validate-yaml":
            return self.reply(200, {})
        if url.path.endswith("/objects/batch"):
            return self.batch(json.loads(self.body))
        found = re.fullmatch(r"/api/(model|dataset)s/([^/]+/[^/]+)(?:/([\w-]+)/([^/]+)/?(.*))?", url.path)
        found = found or re.fullmatch(r"/(?:(dataset)s/)?([^/]+/[^/]+)/(resolve)/([^/]+)/(.+)", url.path)
        if not found:
            return self.reply(404)
        kind, name, verb, revision, path = (unquote(part or "") for part in found.groups())
        self.kind, self.name, repo = kind or "model", name, hub.repos.get((kind or "model", name))
        if repo is None or (repo.private and (not self.token or self.token in hub.narrow_tokens)):
            return self.refuse(404 if self.token else 401, "RepoNotFound")
        self.commit = repo.branches.get(revision or "main", revision)
        if self.commit not in repo.commits:
            return self.refuse(404, "RevisionNotFound")
        return getattr(self, f"on_{verb or 'revision'}".replace("-", "_"))(
            repo, repo.commits[self.commit], path
        )

    do_GET = do_HEAD = do_POST = do_PUT = route

    def on_revision(self, repo, tree, path):
        siblings = [{"rfilename": name} for name in tree]
        self.reply(200, {"id": self.name, "sha": self.commit, "private": repo.private, "siblings": siblings})

    def on_tree(self, repo, tree, path):
        entries = [
            _entry(name, data) for name, data in tree.items() if not path or name.startswith(f"{path}/")
        ]
        return self.reply(200, entries) if entries or not path else self.refuse(404, "EntryNotFound")

    def on_paths_info(self, repo, tree, path):
        self.reply(
            200, [_entry(name, tree[name]) for name in parse_qs(self.body.decode())["paths"] if name in tree]
        )

    def on_resolve(self, repo, tree, path):
        if self.server.quota and not self.within_quota():
            return self.reply(429)
        if repo.gated and self.token in self.server.narrow_tokens:
            return self.reply(
                403, {}, {"X-Error-Message": "Enable access to gated repos in your token's settings"}
            )
        if repo.gated and self.token not in repo.accepted:
            return self.refuse(403 if self.token else 401, "GatedRepo")
        if path not in tree:
            return self.refuse(404, "EntryNotFound")
        data, headers = tree[path], {"X-Repo-Commit": self.commit}
        if len(data) < LARGE:
            return self.send_file(path, data, headers | {"ETag": f'"{blob_id(data)}"'})
        # Another host name, as the hub's storage has, so that clients do not take it for a renamed repo.
        query = urlencode({"name": path, "signature": self.server.signature})
        location = f"http://localhost:{self.server.server_port}/lfs/{sha256(data)}?{query}"
        headers |= {"X-Linked-Etag": f'"{sha256(data)}"', "X-Linked-Size": len(data), "Location": location}
        return self.reply(302, b"", headers)

    def large_file(self, oid, query):
        if self.command == "PUT":
            self.server.large[oid] = self.body
            return self.reply(200)
        self.server.storage_saw_tokens |= {self.token} - {None}
        if query["signature"] != [str(self.server.signature)]:
            return self.reply(403)
        return self.send_file(query["name"][0], self.server.large[oid], {})

    def send_file(self, name, data, headers):
        if self.command == "HEAD":
            return self.reply(200, data, headers)
        hub = self.server
        span = hub.serves_ranges and re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start, end = (int(span[1]), min(int(span[2] or len(data)) + 1, len(data))) if span else (0, len(data))
        if end - start > hub.most_without_range:
            return self.reply(400)
        with hub.lock:
            fault = hub.faults.pop(0) if hub.faults else None
        if isinstance(fault, int):
            return self.reply(fault, b"", {"Retry-After": 0})
        hub.downloads.append((name, start))
        hub.signature += fault == "expire"
        body, status = memoryview(data)[start:end], 206 if span else 200
        if span:
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(data)}"
        if fault not in ("cut", "slow"):
            return self.reply(status, bytes(len(body)) if fault == "corrupt" else body, headers)
        self.close_connection = True
        self.reply(status, body[: len(body) // 2], headers, length=len(body))
        return time.sleep(30 if fault == "slow" else 0)

    def create(self, asked):
        name, kind = (
            "/".join(filter(None, [asked.get("organization"), asked["name"]])),
            asked.get("type") or "model",
        )
        if not self.token:
            return self.reply(401)
        exists = (kind, name) in self.server.repos
        if not exists:
            self.server.put(
                name, {}, kind, private=bool(asked.get("private") or asked.get("visibility") == "private")
            )
        return self.reply(409 if exists else 200, {"url": f"{self.server.url}/{name}"})

    def on_preupload(self, repo, tree, path):
        modes = [
            {
                "path": file["path"],
                "uploadMode": "lfs" if file["size"] >= LARGE else "regular",
                "shouldIgnore": False,
            }
            for file in json.loads(self.body)["files"]
        ]
        self.reply(200, {"files": modes})

    def batch(self, asked):
        url = self.server.url
        objects = [
            item | {"actions": {"upload": {"href": f"{url}/lfs/{item['oid']}"}}} for item in asked["objects"]
        ]
        self.reply(200, {"transfer": "basic", "objects": objects})

    def on_commit(self, repo, tree, path):
        hub, files = self.server, {}
        for line in map(json.loads, self.body.splitlines()):
            value = line["value"]
            if line["key"] == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif line["key"] == "lfsFile":
                files[value["path"]] = hub.large[value["oid"]]
        spoiled = {name: data[::-1] for name, data in files.items()}
        commit = hub.put(self.name, spoiled if hub.spoil_uploads else files, self.kind)
        self.reply(200, {"commitUrl": f"{hub.url}/{self.name}/commit/{commit}", "commitOid": commit})

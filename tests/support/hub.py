"""A stand-in for the Hugging Face Hub with one dataset: the calls that read it, and their rate limits."""

import collections
import hashlib
import re
import threading
import time
from urllib.parse import parse_qs, quote, unquote, urlencode

from support.serving import ranged

DATASET = "someone/corpus"
TOKEN = "hf_testing"
_PAGE = 3  # the hub's is 1,000
#: For an anonymous user, in five minutes.
_LIMITS = {"api": 500, "resolvers": 3000}


class Hub:
    def __init__(self):
        self.url = None
        self.access = "public"  # or "private" or "gated": these need TOKEN
        self.ignores_ranges = False
        self.requests, self.used = [], collections.Counter()
        self.stalls = threading.Semaphore(0)  # each release makes one request go unanswered for a while
        self._revisions, self._blobs = {}, {}

    def commit(self, files, branch="main"):
        """Makes these files the branch's whole content, and returns the commit's hash."""
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self._revisions[branch] = self._revisions[commit] = dict(files)
        self._blobs |= {_blob_id(data): data for data in files.values()}
        return commit

    @staticmethod
    def error(status, message, code=None):
        headers = {"X-Error-Message": message, **({"X-Error-Code": code} if code else {})}
        return status, {"error": message}, headers | ({"RateLimit": '"api";r=0;t=1'} if status == 429 else {})

    def answer(self, method, path, query, headers, body):
        self.requests.append(path)
        if self.stalls.acquire(blocking=False):
            time.sleep(20)
        if path.startswith("/cdn/"):
            if query.get("range", headers.get("Range")) != headers.get("Range"):
                return 403, b"", {}
            return ranged(self._blobs[path[5:]], {} if self.ignores_ranges else headers)
        self.used[kind := "api" if path.startswith("/api/") else "resolvers"] += 1
        if self.used[kind] > _LIMITS[kind]:
            return 429, {"error": "Too many requests"}, {"RateLimit": f'"{kind}";r=0;t=300'}
        match = re.fullmatch(r"(/api)?/datasets/([^/]+/[^/]+)(?:/([\w-]+)/([^/]+)(?:/(.*))?)?", path)
        if not match:
            return self.error(404, "Sorry, we can't find the page you are looking for.")
        call, revision, name = match[3], unquote(match[4] or "main"), unquote(match[5] or "")
        has_token = headers.get("Authorization") == f"Bearer {TOKEN}"
        if match[2] != DATASET or (self.access == "private" and not has_token):
            return self.error(404 if has_token else 401, "Repository not found", "RepoNotFound")
        if (files := self._revisions.get(revision)) is None:
            return self.error(404, f"Invalid rev id: {revision}", "RevisionNotFound")
        entries = _entries(files)
        if call in (None, "revision"):
            return 200, {"id": DATASET, "sha": hashlib.sha1(repr(files).encode()).hexdigest()}, {}
        if call == "paths-info" and method == "POST":
            return 200, [entries[name] for name in parse_qs(body.decode())["paths"] if name in entries], {}
        if call == "tree" and (not name or (name in entries and name not in files)):
            return self._tree(entries, name, path, query)
        if call == "resolve" and self.access == "gated" and not has_token:
            return self.error(401, f"Access to dataset {DATASET} is restricted.", "GatedRepo")
        if call == "resolve" and name in files:
            # An address that was resolved with a range serves only that range (huggingface/xet-core#897).
            only = f"?{urlencode({'range': headers['Range']})}" if headers.get("Range") else ""
            return 302, b"", {"Location": f"{self.url}/cdn/{_blob_id(files[name])}{only}"}
        return self.error(404, f"{quote(name)} does not exist", "EntryNotFound")

    def _tree(self, entries, folder, path, query):
        prefix, is_recursive = f"{folder}/" if folder else "", query.get("recursive", "").lower() == "true"
        below = [name for name in sorted(entries) if name.startswith(prefix)]
        names = [name for name in below if is_recursive or "/" not in name[len(prefix) :]]
        start = int(query.get("cursor", 0))
        link = f'<{self.url}{path}?{urlencode(query | {"cursor": start + _PAGE})}>; rel="next"'
        page = [entries[name] for name in names[start : start + _PAGE]]
        return 200, page, {"Link": link} if start + _PAGE < len(names) else {}


def _blob_id(data):
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()


def _entries(files):
    folders = {name[:at] for name in files for at, char in enumerate(name) if char == "/"}
    entries = {name: {"type": "directory", "path": name, "size": 0, "oid": "0" * 40} for name in folders}
    for name, data in files.items():
        entries[name] = {"type": "file", "path": name, "size": len(data), "oid": _blob_id(data)}
    return entries

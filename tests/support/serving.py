"""What the stand-ins for outside services share: an HTTP server on loopback, and failures on request."""

import contextlib
import http.server
import json
import os
import re
import subprocess
import sys
import threading
import urllib.request
from collections import Counter
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

FAULTS_PATH = "/_faults"
CUT = "cut"  # in place of a status: the connection drops in the middle of the body


class Faults:
    """The server's list of planned failures, and its count of requests."""

    def __init__(self):
        self._planned, self._served, self._lock = [], 0, threading.Lock()
        self._requests = Counter()

    def replace(self, body):
        """Answers with what has happened since the last plan."""
        answer = {"failed": self._served, "requests": self._requests}
        self._planned, self._served, self._requests = json.loads(body), 0, Counter()
        return json.dumps(answer).encode()

    def status_for(self, method, target, headers):
        with self._lock:
            self._requests[method + " range" * ("Range" in headers)] += 1
            for fault in self._planned:
                if fault["times"] and re.search(
                    fault["request"], f"{method} {target} {headers.get('Range', '')}"
                ):
                    fault["times"] -= 1
                    self._served += 1
                    return fault["status"]
        return None


def _plan(endpoint, *faults):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(endpoint + FAULTS_PATH, json.dumps(faults).encode()) as response:
        return json.load(response)


@contextlib.contextmanager
def failing(endpoint, request, status, *, times=10**9):
    """The next requests whose `METHOD TARGET RANGE` matches get this status. At least one must come."""
    _plan(endpoint, {"request": request, "status": status, "times": times})
    try:
        yield
    finally:
        served = _plan(endpoint)["failed"]
    assert served, f"no request matched {request}"


@contextlib.contextmanager
def counted_requests(endpoint):
    """After the block, what it yields has the number of each kind, such as "PUT" or "GET range"."""
    _plan(endpoint)
    yield (counts := {})
    counts |= _plan(endpoint)["requests"]


def ranged(data, headers):
    """The status, body and headers for a download, by RFC 9110's rules for one range."""
    if not (wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", headers.get("Range", ""))):
        return 200, data, {}
    start = int(wanted[1])
    if start >= len(data):
        return 416, b"", {"Content-Range": f"bytes */{len(data)}"}
    part = data[start : int(wanted[2]) + 1 if wanted[2] else None]
    return 206, part, {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(data)}"}


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):  # a client may hang up on an open range
            super().handle()

    def respond(self):
        url, service, faults = urlsplit(self.path), self.server.service, self.server.faults
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if url.path == FAULTS_PATH:
            return self.send(200, faults.replace(body), {})
        fault = faults.status_for(self.command, self.path, self.headers)
        if fault not in (None, CUT):
            return self.send(*service.error(fault, "a planned failure"))
        answer = service.answer(self.command, url.path, dict(parse_qsl(url.query)), self.headers, body)
        return self.send(*answer, is_cut=fault == CUT)

    def send(self, status, content, headers, *, is_cut=False):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        if headers.get("Transfer-Encoding") == "chunked":
            data = b"%x\r\n%b\r\n0\r\n\r\n" % (len(data), data)
        else:
            headers = {**headers, "Content-Length": len(data)}
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data[: len(data) // 2] if is_cut else data)
        self.close_connection |= is_cut

    do_GET = do_POST = do_PUT = do_DELETE = respond

    def log_message(self, *_):
        pass


def listener(service):
    """A server for an object with `answer` and `error` methods. Sets the object's `url`."""
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.service, server.faults, service.url = service, Faults(), f"http://127.0.0.1:{server.server_port}"
    return server


@contextlib.contextmanager
def in_a_thread(service):
    with listener(service) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield service
        finally:
            server.shutdown()


@contextlib.contextmanager
def in_a_process(module):
    """Runs a module that prints its server's URL, and yields that URL."""
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    with subprocess.Popen(
        [sys.executable, "-P", "-m", module], env=environment, stdout=subprocess.PIPE
    ) as server:
        try:
            url = server.stdout.readline().decode().strip()
            assert url, f"{module} did not start"
            yield url
        finally:
            server.kill()

"""A read-only stand-in for Google Cloud Storage's JSON API on loopback, serving a folder as a bucket."""

import contextlib
import http.server
import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit


@contextlib.contextmanager
def gcs_server(folder):
    """Yields the endpoint. A thread would not do: PyArrow makes some requests while it holds the GIL."""
    with subprocess.Popen([sys.executable, "-I", __file__], cwd=folder, stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


def _described(name):
    return {"name": name, "bucket": "bucket", "size": str(Path(name).stat().st_size), "generation": "1"}


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query, name = parse_qs(url.query), unquote(url.path.partition("/o/")[2])
        names = sorted(str(path) for path in Path().rglob("*") if path.is_file())
        if not name:
            items = [_described(name) for name in names if name.startswith(query.get("prefix", [""])[0])]
            self.answer(200, json.dumps({"items": items}).encode())
        elif name not in names:
            self.answer(404, b"{}")
        elif query.get("alt") != ["media"]:
            self.answer(200, json.dumps(_described(name)).encode())
        else:
            first, last = re.match(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "bytes=0-")).groups()
            self.answer(200, Path(name).read_bytes()[int(first) : int(last) + 1 if last else None])

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        with contextlib.suppress(ConnectionError):  # a client may hang up on an open range
            self.wfile.write(body)


if __name__ == "__main__":
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as listener:
        print(listener.server_port, flush=True)
        listener.serve_forever()

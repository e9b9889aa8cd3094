"""Stand-ins on loopback for the parts of Dataflow's and Cloud Storage's JSON APIs that a build uses.

They run in a thread. PyArrow holds the GIL in some reads, so read `gs://` through it only in another process.
"""

import base64
import bisect
import contextlib
import http.server
import json
import re
import threading
import uuid
from urllib.parse import parse_qsl, unquote, urlsplit

BUCKET = "bucket"
TIME = "2026-01-01T00:00:00Z"


class GoogleCloud:
    """One bucket and one project. Unless told otherwise, it calls a job done without running it."""

    def __init__(self):
        self.url = None
        self.objects = {}  # name -> bytes
        self.requests = []  # (method, path)
        self.job_requests = []  # the bodies, as sent
        self.first_state = "JOB_STATE_DONE"
        self.run_job = None
        self.refusal = None  # (status, message) with which to answer a submission
        self.job_state = None
        self.job_errors = []
        self.polled = threading.Event()
        self._uploads = {}

    @property
    def job(self):
        (body,) = self.job_requests
        return json.loads(body)

    def run_jobs_with(self, function):
        """Each job goes to the function, which returns its error messages."""
        self.first_state, self.run_job = "JOB_STATE_RUNNING", function

    def options(self):
        # Beam speaks plain HTTP, and looks for no credentials, only if the endpoint is called localhost.
        return [
            "--runner=DataflowRunner",
            "--project=test-project",
            "--region=us-central1",
            f"--temp_location=gs://{BUCKET}/temp",
            "--no_auth",
            f"--dataflow_endpoint={self.url.replace('127.0.0.1', 'localhost')}",
        ]

    def environment(self):
        """Variables that point every Google client here, the search for credentials included."""
        host = urlsplit(self.url).netloc
        return {
            "STORAGE_EMULATOR_HOST": self.url,
            "GCE_METADATA_HOST": host,
            "GCE_METADATA_ROOT": host,
            "GCE_METADATA_IP": host,
            "NO_GCE_CHECK": "true",
        }

    def read(self, url):
        return self.objects[url.split(f"/{BUCKET}/", 1)[1]]

    def answer(self, method, path, query, headers, body):
        """The status, the body (bytes, or what to send as JSON) and the headers."""
        self.requests.append((method, path))
        if path.startswith("/v1b3/"):
            return self._dataflow(method, path, body)
        if path.startswith("/upload/"):
            return self._upload(query, headers, body)
        match = re.fullmatch(rf"(?:/download)?/storage/v1/b/{BUCKET}(/o(?:/(.+))?)?", path)
        name = unquote(match[2]) if match and match[2] else None
        if match and not match[1]:
            return 200, {"name": BUCKET, "id": BUCKET}, {}
        if match and name is None:
            return 200, self._list(query), {}
        if name not in self.objects:
            return _error(404, "not found")
        if method == "DELETE":
            del self.objects[name]
            return 204, b"", {}
        if query.get("alt") != "media":
            return 200, self._describe(name), {}
        data = self.objects[name]
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", headers.get("Range", "")):
            start = int(wanted[1])
            part = data[start : int(wanted[2]) + 1 if wanted[2] else None]
            return 206, part, {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(data)}"}
        return 200, data, {}

    def _dataflow(self, method, path, body):
        if method == "POST":
            if self.refusal:
                return _error(*self.refusal)
            self.job_requests.append(body)
            self.job_state = self.first_state
            if self.run_job:
                threading.Thread(target=self._work, args=(json.loads(body),), daemon=True).start()
        elif method == "PUT":
            assert json.loads(body)["requestedState"] in (5, "JOB_STATE_CANCELLED")
            self.job_state = "JOB_STATE_CANCELLED"
        elif path.endswith("/messages"):
            self.job_state = "JOB_STATE_FAILED" if self.job_errors else self.job_state
            message = {"time": TIME, "messageImportance": "JOB_MESSAGE_ERROR"}
            return 200, {"jobMessages": [{**message, "messageText": text} for text in self.job_errors]}, {}
        else:
            self.polled.set()
        return 200, {"id": "job-1", "currentState": self.job_state}, {}

    def _work(self, job):
        try:
            self.job_errors = self.run_job(job)
        except Exception as error:
            self.job_errors = [f"the stand-in failed: {error!r}"]
        # A failed job runs until its messages are fetched, or Beam might not ask for them.
        if not self.job_errors:
            self.job_state = "JOB_STATE_DONE"

    def _upload(self, query, headers, body):
        if "upload_id" not in query:
            assert query["uploadType"] == "resumable"
            upload = uuid.uuid4().hex
            self._uploads[upload] = (query.get("name") or json.loads(body)["name"], bytearray())
            return 200, {}, {"Location": f"{self.url}/upload/storage/v1/b/{BUCKET}/o?upload_id={upload}"}
        name, data = self._uploads[query["upload_id"]]
        data += body
        if headers["Content-Range"].endswith("/*"):
            return 308, b"", {"Range": f"bytes=0-{len(data) - 1}"} if data else {}
        from google_crc32c import Checksum

        self.objects[name] = bytes(data)
        checksum = base64.b64encode(Checksum(bytes(data)).digest()).decode()
        return 200, {**self._describe(name), "crc32c": checksum}, {}

    def _list(self, query):
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
        names = sorted(self.objects)
        names = names[bisect.bisect_left(names, prefix) : bisect.bisect_left(names, prefix + "\U0010ffff")]
        folders = set()
        if delimiter:
            below = [name[len(prefix) :].partition(delimiter) for name in names]
            folders = {prefix + first + found for first, found, _ in below if found}
            names = [prefix + first for first, found, _ in below if not found]
        start = int(query.get("pageToken") or 0)
        end = start + int(query.get("maxResults", 5000))
        page = {"items": [self._describe(name) for name in names[start:end]], "prefixes": sorted(folders)}
        return {**page, "nextPageToken": str(end)} if end < len(names) else page

    def _describe(self, name):
        return {"bucket": BUCKET, "name": name, "size": str(len(self.objects[name])), "updated": TIME}


def _error(status, message):
    return status, {"error": {"code": status, "message": message}}, {}


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query = dict(parse_qsl(url.query))
        status, content, headers = self.server.cloud.answer(self.command, url.path, query, self.headers, body)
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(data)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_DELETE = respond

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def google_cloud():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.cloud = cloud = GoogleCloud()
        cloud.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield cloud
        finally:
            server.shutdown()

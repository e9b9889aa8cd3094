import os
import socket
import tempfile

import pytest

from maskmill.schemas import storage
from support.cluster_jobs import QUICK_JAVA, corpus_files, start_build, summary_of, write_corpus
from support.google_cloud import google_cloud
from support.s3 import create_bucket


@pytest.fixture
def only_loopback(monkeypatch):
    """Stops this process's Python clients before they reach another host, and fails the test if one tried."""
    others, look_up = [], socket.getaddrinfo

    def look_up_loopback(host, *arguments, **settings):
        if host not in ("localhost", "127.0.0.1"):
            others.append(host)
            raise socket.gaierror(f"the tests don't contact {host}")
        return look_up(host, *arguments, **settings)

    monkeypatch.setattr(socket, "getaddrinfo", look_up_loopback)
    yield
    assert others == []


@pytest.fixture
def cloud(monkeypatch):
    """Dataflow and Cloud Storage on loopback, for this process and its children."""
    with google_cloud() as cloud:
        for name, value in cloud.environment().items():
            monkeypatch.setenv(name, value)
        yield cloud
    # Nothing asked for credentials or for a default bucket.
    assert [path for _, path in cloud.requests if "/v1b3/" not in path and "/b/bucket" not in path] == []


@pytest.fixture
def temporary_folder(tmp_path, monkeypatch):
    """Where this process makes its temporary files."""
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def java_tools(tmp_path, monkeypatch):
    """The only folder on the PATH, with Java and Maven that fail. No job server has been made."""
    (folder := tmp_path / "bin").mkdir()
    for name in ("java", "javac", "mvn"):
        (folder / name).write_text("#!/bin/sh\necho no repository; exit 1\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return folder


class Submitter:
    """The machine that starts builds on a cluster. Its folder has the tokenizer, and the text is in a bucket."""

    def __init__(self, folder, endpoint):
        self.folder, self.bucket = folder, create_bucket(endpoint, folder.name)
        files = corpus_files(count=8, documents=600)  # 7 MB: several tasks
        near_copies = {"upper.txt": b"\n\n".join(files["part-0.txt"].upper().split(b"\n\n")[:200])}
        self.text, self.tokenizer = write_corpus(folder, files | near_copies)
        for file in self.text.iterdir():
            storage.write_bytes(f"{self.bucket}/text/{file.name}", file.read_bytes())

    def recipe(self, objective):
        common = ["--tokenizer", self.tokenizer, "--max-seq-length=128", "--dupe-factor=3", "--num-shards=24"]
        return [*common, "--validation-fraction=0.05", f"--objective={objective}"]

    def start(self, *arguments, **settings):
        own = {"HOME": str(self.folder), "TMPDIR": str(self.folder)}
        own["XDG_CACHE_HOME"] = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        own["JAVA_TOOL_OPTIONS"] = f"{QUICK_JAVA} -Djava.io.tmpdir={self.folder}"
        return start_build(*arguments, cwd=self.folder, env=os.environ | own, **settings)

    def built_locally(self, objective):
        if not (output := self.folder / objective).exists():
            summary_of(self.start(self.text, *self.recipe(objective), "--output", output, "--workers=1"))
        return output


@pytest.fixture(scope="module")
def submitter(tmp_path_factory, s3_endpoint):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
        yield Submitter(tmp_path_factory.mktemp("submitter"), s3_endpoint)

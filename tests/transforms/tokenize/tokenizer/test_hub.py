"""Hub names, against a server on loopback that answers as the hub's `resolve` endpoint does."""

import hashlib
import http.server
import json
import threading
import urllib.parse

import pytest
from huggingface_hub import constants, hf_hub_download
from huggingface_hub.utils import _http

from maskmill.schemas import MaskmillError, UsageError
from maskmill.transforms.tokenize.tokenizer.hub import SETTINGS_FILES
from support.tokenizer_folders import load, tokens_of, word_pieces
from support.toy import toy_definition

CASED = {
    "tokenizer.json": json.dumps(toy_definition("wordpiece")),
    "tokenizer_config.json": json.dumps({"do_lower_case": False}),
    "config.json": json.dumps({"model_type": "bert"}),
}
OLD = {"vocab.txt": "\n".join(word_pieces()), "added_tokens.json": json.dumps({"bako": len(word_pieces())})}
REVISIONS = {"main": CASED, "refs/pr/1": OLD}


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        owner, repository, _, revision, file = map(urllib.parse.unquote, self.path[1:].split("/"))
        self.server.requests.append(file)
        commits = {name: hashlib.sha1(name.encode()).hexdigest() for name in REVISIONS}
        revision = next((name for name, commit in commits.items() if commit == revision), revision)
        if self.server.failing & {file, "all"}:
            return self.answer(self.server.failure, {})
        if repository == "gated" and self.headers["Authorization"] != "Bearer hf_test":
            return self.answer(401, {"X-Error-Code": "GatedRepo"})
        if owner != "owner":
            return self.answer(401, {"X-Error-Message": "Invalid username or password."})
        if revision not in REVISIONS:
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        headers = {"X-Repo-Commit": commits[revision]}
        if file not in REVISIONS[revision]:
            return self.answer(
                404, {} if self.server.is_mirror else headers | {"X-Error-Code": "EntryNotFound"}
            )
        content = REVISIONS[revision][file].encode()
        return self.answer(200, headers | {"ETag": f'"{hashlib.sha1(content).hexdigest()}"'}, content)

    def do_HEAD(self):
        self.do_GET()

    def answer(self, status, headers, content=b""):
        if status is None:  # the connection drops
            return
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content if self.command == "GET" else b"")

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = http.server.HTTPServer(("127.0.0.1", 0), Hub)
    server.requests, server.failing, server.failure, server.is_mirror = [], set(), 503, False
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(_http.time, "sleep", lambda seconds: None)  # the client's pauses between tries
    monkeypatch.delenv("HF_TOKEN", raising=False)
    yield server
    server.shutdown()
    server.server_close()


def is_cased(tokenizer):
    return tokens_of(tokenizer, "Ba")[1] == "[UNK]"


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_hub_tokenizer_is_fetched_once_with_its_settings(hub, is_mirror):
    hub.is_mirror = is_mirror
    first = load("owner/model")
    assert is_cased(first)
    hub.requests.clear()
    assert load("owner/model") == first
    assert (hub.requests, first.doubts) == ([], ())


@pytest.mark.parametrize("revision", ["refs/pr/1", hashlib.sha1(b"refs/pr/1").hexdigest()])
def test_a_revision_follows_the_at_sign(hub, revision):
    assert is_cased(load("owner/model"))
    for _ in range(2):
        hub.requests.clear()
        assert tokens_of(load(f"owner/model@{revision}"), "Bako")[1:-1] == ["bako"]
    assert hub.requests == []
    with pytest.raises(UsageError, match="no such revision"):
        load("owner/model@v9")


@pytest.mark.parametrize("failure", [429, 503, None])
@pytest.mark.parametrize("file", [*SETTINGS_FILES, "tokenizer.json"])
def test_a_failed_request_is_not_taken_for_a_missing_file(hub, file, failure):
    hub.failing, hub.failure = {file}, failure
    for _ in range(2):  # nor is the half-filled cache trusted
        with pytest.raises(MaskmillError, match=f"its {file} could not be fetched.*try again"):
            load("owner/model")
    hub.failing = set()
    assert is_cased(load("owner/model"))


def test_a_cache_that_another_program_filled_in_part(hub, monkeypatch):
    hf_hub_download("owner/model", "tokenizer.json")
    hub.failing = {"all"}
    with pytest.raises(MaskmillError, match="could not be fetched"):
        load("owner/model")
    hub.failing = set()
    hf_hub_download("owner/model", "tokenizer_config.json")
    hub.failing = {"all"}
    assert "HTTP 503" in load("owner/model").doubts[0].problem
    assert "config.json, which can change the ids" in load("owner/model").doubts[0].problem
    hub.failing = set()
    assert (is_cased(load("owner/model")), load("owner/model").doubts) == (True, ())


def test_a_gated_model_gets_a_login_hint_that_works(hub, monkeypatch):
    with pytest.raises(UsageError, match=r"is gated.*hf auth login.*HF_TOKEN"):
        load("owner/gated")
    monkeypatch.setenv("HF_TOKEN", "hf_test")
    assert is_cased(load("owner/gated"))


@pytest.mark.parametrize("name", ["nobody/model", "owner/a--b"])
def test_a_wrong_name_is_a_usage_error(hub, name):
    with pytest.raises(UsageError, match=f"{name} is .* a path.*check"):
        load(name)

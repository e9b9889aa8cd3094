"""Builds that are killed, starved or run twice."""

import contextlib
import errno
import fcntl
import os
import resource
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

from maskmill.pipeline import build, lock
from maskmill.pipeline.cli import main
from maskmill.pipeline.runners import launcher, local
from maskmill.schemas import Config, DataError, MaskmillError, UsageError, read_manifest, storage
from maskmill.schemas.manifest import stored_files
from maskmill.transforms.read.files import workload
from maskmill.transforms.runtime.destination import Destination
from maskmill.transforms.shuffle import runs
from maskmill.transforms.tokenize.pieces import DocumentTokenizer
from maskmill.transforms.write import writer
from support import ROOT
from support.building import COMMAND, files_in, run_command
from support.toy import toy_documents, write_jsonl, write_tokenizer


class Setup:
    def __init__(self, folder):
        self.corpus = write_jsonl(folder / "a corpus.jsonl", toy_documents(200))
        self.config = Config(tokenizer=write_tokenizer(folder), max_seq_length=64, shard_tokens=3000)
        self.output, self.clean = folder / "the output", folder / "clean"

    def build(self, output=None, **options):
        return build(self.corpus, output or self.output, self.config, **{"workers": 1} | options)

    def arguments(self, *more, output=None):
        options = ["--tokenizer", self.config.tokenizer, "--max-seq-length=64", "--shard-tokens=3000"]
        return ["build", str(self.corpus), "--output", str(output or self.output), *options, *more]

    def kill_at(self, place, call, *more, output=None):
        script = [sys.executable, "-P", ROOT / "tests/support/killing.py", place, str(call)]
        command = [*script, *self.arguments("--workers=1", *more, output=output)]
        done = subprocess.run(command, capture_output=True)
        assert done.returncode == -signal.SIGKILL, done.stderr
        if output is None:  # the launcher and the workers inherit the lock, and hold it until they have ended
            descriptor = os.open(self.output, os.O_RDONLY)
            try:
                assert eventually(lambda: fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB) is None)
            finally:
                os.close(descriptor)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """The build that every other is compared with, and the number of its tasks and shards."""
    setup = Setup(tmp_path_factory.mktemp("unbroken"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workload, "_SMALLEST", 2000)
        tokenized = count_calls(patch, DocumentTokenizer, "tokenize")
        manifest = setup.build()
    setup.fingerprint, setup.tasks, setup.shards = manifest.fingerprint, len(tokenized), len(manifest.shards)
    return setup


@pytest.fixture
def setup(tmp_path, monkeypatch, unbroken):
    monkeypatch.setattr(workload, "_SMALLEST", 2000)
    setup = Setup(tmp_path)
    setup.fingerprint = unbroken.fingerprint
    shutil.copytree(unbroken.output, setup.clean)
    return setup


def eventually(is_true):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            if is_true():
                return True
        time.sleep(0.02)
    return False


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(1) or original(*a, **k))
    return calls


def fail_at(monkeypatch, owner, name, call, error):
    calls, original = [], getattr(owner, name)

    def failing(*arguments, **options):
        calls.append(1)
        if len(calls) == call:
            raise error
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, failing)


PHASES = {
    "starting": ("pipeline.workspace:finished_tasks", 1),
    "tokenizing": ("transforms.tokenize.pieces:DocumentTokenizer.tokenize", 4),
    "writing": ("transforms.write.writer:write_shard_file", 3),
    "publishing": ("transforms.runtime.destination:Destination.publish_bytes", 2),
    "committing": ("transforms.write.commit:_make_sure_of_files", 1),
    "cleaning up": ("transforms.write.commit:clean_up", 1),
    "half cleaned up": ("schemas.storage:delete_folder", 8),
}


@pytest.mark.parametrize(
    ("phase", "workers"), [*((phase, 1) for phase in PHASES), ("writing", 2), ("committing", 2)]
)
def test_a_killed_build_resumes_and_leaves_nothing_behind(setup, unbroken, monkeypatch, phase, workers):
    tokenized = count_calls(monkeypatch, DocumentTokenizer, "tokenize")
    written = count_calls(monkeypatch, writer, "write_shard_file")
    tasks, shards = unbroken.tasks, unbroken.shards
    setup.kill_at(*PHASES[phase], f"--workers={workers}")
    if "clean" not in phase:
        with pytest.raises(DataError, match="unfinished"):
            read_manifest(setup.output)
    assert setup.build().fingerprint == setup.fingerprint
    assert files_in(setup.output) == files_in(setup.clean)
    redone = {"starting": (tasks, shards), "tokenizing": (tasks - 3, shards), "writing": (0, shards - 2)}
    redone["publishing"] = (0, shards - 1)
    again, expected = (len(tokenized), len(written)), redone.get(phase, (0, 0))
    assert again == expected if workers == 1 else again <= expected


@pytest.mark.parametrize("change", ["input", "options"])
def test_a_change_since_the_unfinished_build_is_noticed(setup, monkeypatch, capsys, change):
    with monkeypatch.context() as patch:
        fail_at(patch, writer, "write_shard_file", 3, OSError(errno.ENOSPC, "No space left on device"))
        with pytest.raises(MaskmillError, match="no disk space"):
            setup.build()
    if change == "input":
        setup.corpus.write_text(setup.corpus.read_text().replace("ba", "ko"))  # the same size
    else:
        setup.config = Config(**vars(setup.config) | {"masked_lm_prob": 0.2})
    assert (
        setup.build().fingerprint == setup.build(setup.clean, overwrite=True).fingerprint != setup.fingerprint
    )
    assert files_in(setup.output) == files_in(setup.clean)
    assert "have changed" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "keeps_tokens"),
    [
        ({"dupe_factor": 2}, True),
        ({"shard_tokens": 5000, "dedup": True}, True),
        ({"max_seq_length": 32}, False),
    ],
)
def test_a_rerun_keeps_the_work_it_can_use_and_first_deletes_the_rest(
    setup, monkeypatch, changes, keeps_tokens
):
    with monkeypatch.context() as patch:
        fail_at(patch, writer, "write_shard_file", 3, OSError(errno.ENOSPC, "No space left on device"))
        with pytest.raises(MaskmillError, match="no disk space"):
            setup.build()
    old_shards, old_runs = set(setup.output.glob("*.arrow")), set(setup.output.glob("**/*.run"))
    assert len(old_shards) == 2 < len(old_runs)
    setup.config = Config(**vars(setup.config) | changes)
    at_start, run = set(), local._run
    monkeypatch.setattr(local, "_run", lambda *a: at_start.update(setup.output.rglob("*")) or run(*a))
    tokenized = count_calls(monkeypatch, DocumentTokenizer, "tokenize")
    fingerprint = setup.build().fingerprint
    assert at_start & (old_shards | old_runs) == (old_runs if keeps_tokens else set())
    assert bool(tokenized) != keeps_tokens
    assert fingerprint == setup.build(setup.clean, overwrite=True).fingerprint


def test_finished_work_that_a_power_cut_damaged_is_redone(setup, monkeypatch):
    with monkeypatch.context() as patch:
        fail_at(patch, writer, "write_shard_file", 3, OSError(errno.EIO, "I/O error"))
        with pytest.raises(MaskmillError):
            setup.build()
    for pattern in ("*.arrow", "**/*.run", "**/done/*", "**/tasks/*"):
        victim = min(setup.output.glob(pattern))
        victim.write_bytes(bytes(victim.stat().st_size))
    manifest = setup.build()
    assert all(
        (setup.output / s.path).read_bytes() == (setup.clean / s.path).read_bytes() for s in manifest.shards
    )
    assert manifest.fingerprint == setup.fingerprint


@pytest.mark.parametrize("workers", [1, 2])
def test_a_full_disk_is_one_line_and_the_build_resumes(setup, workers):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    done = run_command(*setup.arguments(f"--workers={workers}"), preexec_fn=limit_file_size)
    assert done.returncode == 1
    assert "no disk space" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert setup.build(workers=workers).fingerprint == setup.fingerprint
    assert files_in(setup.output) == files_in(setup.clean)


def test_the_shuffle_can_lie_in_a_folder_of_its_own(setup, monkeypatch, tmp_path):
    def fail_while_writing(**options):
        with monkeypatch.context() as patch:
            fail_at(patch, writer, "write_shard_file", 2, OSError(errno.EIO, "I/O error"))
            with pytest.raises(MaskmillError, match="I/O error"):
                setup.build(**options)

    with pytest.raises(UsageError, match=r"temp_dir=.*not a local folder"):
        setup.build(temp_dir=tmp_path / "scratch")
    (scratch := tmp_path / "scratch").mkdir()
    fail_while_writing()
    fail_while_writing(temp_dir=scratch)
    assert list(scratch.glob("*/runs/*.run"))
    assert not list(setup.output.rglob("*.run"))
    tokenized = count_calls(monkeypatch, DocumentTokenizer, "tokenize")
    assert main(setup.arguments("--temp-dir", str(scratch))) == 0
    assert (read_manifest(setup.output).fingerprint, tokenized) == (setup.fingerprint, [])
    assert (files_in(setup.output), files_in(scratch)) == (files_in(setup.clean), [])


def test_a_rerun_does_not_read_a_temp_dir_that_lies_in_the_input(setup, monkeypatch, tmp_path):
    (scratch := tmp_path / "text/scratch").mkdir(parents=True)
    setup.corpus = setup.corpus.rename(scratch.parent / setup.corpus.name).parent
    with monkeypatch.context() as patch:
        fail_at(patch, writer, "write_shard_file", 2, OSError(errno.EIO, "I/O error"))
        with pytest.raises(MaskmillError, match="I/O error"):
            setup.build(temp_dir=scratch)
    assert list(scratch.rglob("*.run"))
    tokenized = count_calls(monkeypatch, DocumentTokenizer, "tokenize")
    assert (setup.build(temp_dir=scratch).fingerprint, tokenized) == (setup.fingerprint, [])


def test_a_full_temp_dir_is_named_and_not_the_output(setup, monkeypatch, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    fail_at(monkeypatch, runs, "write_pages", 2, OSError(errno.ENOSPC, "No space left on device"))
    with pytest.raises(MaskmillError, match=f"^no disk space is left for {scratch}/"):
        setup.build(temp_dir=scratch)


def test_after_a_failed_token_count_the_same_command_starts_afresh(setup, monkeypatch):
    with monkeypatch.context() as patch:
        add = runs.RunWriter.add
        patch.setattr(runs.RunWriter, "add", lambda writer, block: add(writer, block.slice(1)))
        with pytest.raises(MaskmillError, match="no manifest is written"):
            setup.build()
    assert setup.build().fingerprint == setup.fingerprint
    assert files_in(setup.output) == files_in(setup.clean)


def test_overwrite_is_needed_and_replaces_only_its_own_files(setup):
    setup.build()
    mine = [setup.output / "notes.txt", setup.output / "train-00009-mine.arrow"]
    for path in mine:
        path.write_text("mine")
    before = files_in(setup.output)
    setup.config = Config(**vars(setup.config) | {"tokenizer": write_tokenizer(setup.clean.parent, "bpe")})
    with pytest.raises(UsageError, match="overwrite=True"):
        setup.build()
    assert files_in(setup.output) == before
    setup.build(overwrite=True)
    setup.build(setup.clean.parent / "fresh")
    assert files_in(setup.output) == sorted(
        files_in(setup.clean.parent / "fresh") + [path.name for path in mine]
    )


def test_another_programs_manifest_is_never_replaced(setup):
    setup.output.mkdir()
    (setup.output / "manifest.json").write_text('{"name": "an app"}')
    with pytest.raises(UsageError, match="won't be replaced"):
        setup.build(overwrite=True)
    assert files_in(setup.output) == ["manifest.json"]


@pytest.mark.parametrize("phase", ["committing", "cleaning up"])
def test_a_killed_overwrite_leaves_a_whole_dataset(setup, phase):
    setup.build()
    setup.kill_at(*PHASES[phase], "--seed=1", "--overwrite")
    manifest = read_manifest(setup.output)
    assert (manifest.fingerprint == setup.fingerprint) == (phase != "cleaning up")
    assert all((setup.output / file.path).stat().st_size == file.bytes for file in stored_files(manifest))
    assert main(setup.arguments("--seed=1", "--overwrite", "--workers=1")) == 0
    assert len(files_in(setup.output)) == len(files_in(setup.clean))


def test_a_second_build_into_a_folder_in_use_is_refused(setup):
    setup.output.mkdir()
    with lock.exclusive_use(Destination(folder=str(setup.output), overwrite=False, recipe="")):
        with pytest.raises(MaskmillError, match="in use"):
            setup.build(overwrite=True)
        assert files_in(setup.output) == []
    assert setup.build().fingerprint == setup.fingerprint


def test_a_build_on_s3_resumes_and_keeps_others_out(setup, s3_bucket, monkeypatch, tmp_path):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr("tempfile.tempdir", None)
    output, corpus = f"{s3_bucket}/the output", f"{s3_bucket}/in/corpus.jsonl"
    storage.write_bytes(corpus, setup.corpus.read_bytes())
    setup.corpus = f"{s3_bucket}/in"
    setup.kill_at(*PHASES["writing"], output=output)

    destination = Destination(folder=output, overwrite=False, recipe="")
    lease = destination.load("lease")
    destination.save("lease", lease | {"host": "elsewhere"})
    with pytest.raises(MaskmillError, match="in use"):
        setup.build(output)
    destination.save("lease", lease)

    tokenized = count_calls(monkeypatch, DocumentTokenizer, "tokenize")
    assert setup.build(output).fingerprint == setup.fingerprint
    assert not tokenized
    stored = [entry.location.removeprefix(f"{output}/") for entry in storage.list_files(output)]
    assert stored == [name for name in files_in(setup.clean) if (setup.clean / name).is_file()]
    assert not list((tmp_path / "tmp").glob("*maskmill-*"))


def test_workers_that_use_a_store_come_from_a_fresh_python(setup, s3_bucket, monkeypatch):
    monkeypatch.setattr(launcher, "_fork_launcher", None)
    assert setup.build(f"{s3_bucket}/out", workers=2).fingerprint == setup.fingerprint


@contextlib.contextmanager
def running_build(setup, workers):
    """A build, caught once it has work in hand."""
    setup.corpus.write_text(setup.corpus.read_text() * 150)
    command = [
        *COMMAND,
        *setup.arguments(f"--workers={workers}", "--dupe-factor=50", "--shard-tokens=30000"),
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            while not list(setup.output.glob(".maskmill-work/done/*")):
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.01)
            yield process, psutil.Process(process.pid).children(recursive=True)
        finally:
            process.kill()


def have_ended(processes):
    def is_running(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    return eventually(lambda: not any(map(is_running, processes)))


ENDINGS = {
    "Ctrl-C": (130, "interrupted; the same command resumes"),
    "SIGTERM": (143, "terminated; the same command resumes"),
    "worker": (1, "was killed"),
    "launcher": (1, "was killed"),
    "parent": (-9, ""),
}


@pytest.mark.parametrize(("victim", "workers"), [("Ctrl-C", 1), ("SIGTERM", 1), *((v, 2) for v in ENDINGS)])
def test_a_death_ends_the_whole_job_and_no_port_was_open(setup, victim, workers):
    with running_build(setup, workers) as (process, children):
        assert len(children) == (3 if workers == 2 else 0)
        assert not any(p.net_connections("inet") for p in [psutil.Process(process.pid), *children])
        if victim in ("Ctrl-C", "SIGTERM"):  # a terminal and Slurm both signal every process
            os.killpg(process.pid, signal.SIGINT if victim == "Ctrl-C" else signal.SIGTERM)
        elif victim == "parent":
            process.kill()
        else:
            next(p for p in children if bool(p.children()) == (victim == "launcher")).kill()
        errors = process.communicate(timeout=120)[1]
        assert have_ended(children)
    status, cause = ENDINGS[victim]
    assert process.returncode == status, errors
    assert cause in errors
    assert "Traceback" not in errors
    assert not (setup.output / "manifest.json").exists()


def test_a_worker_that_cannot_start_gives_its_cause(setup, monkeypatch, tmp_path):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/apache_beam.py").write_text("raise ImportError('a broken install')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "broken"), prepend=os.pathsep)
    monkeypatch.setattr(launcher, "may_fork", False)
    with pytest.raises(MaskmillError, match="ImportError: a broken install"):
        setup.build(workers=2)


def test_the_interpreters_path_may_hold_spaces_and_tmpdir_may_be_long(setup, tmp_path, monkeypatch):
    (tmp_path / "an env").symlink_to(sys.prefix)
    (long := tmp_path / ("a long name? 100% " * 9)).mkdir()
    monkeypatch.setattr(sys, "executable", f"{tmp_path}/an env/{os.path.relpath(sys.executable, sys.prefix)}")
    monkeypatch.setattr(launcher, "may_fork", False)
    monkeypatch.setenv("TMPDIR", str(long))
    monkeypatch.setattr("tempfile.tempdir", None)
    assert setup.build(workers=2).fingerprint == setup.fingerprint
    assert files_in(long) == []

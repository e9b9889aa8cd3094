"""A made-up corpus, and the `maskmill` command, for comparing cluster builds with local ones."""

import contextlib
import functools
import json
import os
import random
import shlex
import socket
import string
import subprocess
import sys
import time

import psutil

from maskmill.schemas import read_manifest, storage
from support.manual import commands_with

MASKMILL = [sys.executable, "-m", "maskmill.pipeline"]
#: Workers get no hub and an empty cache: the tokenizer must come with the job.
NO_HUB = {"HF_HUB_OFFLINE": "1", "HF_HOME": "/nonexistent", "HF_HUB_CACHE": "/nonexistent"}
#: Starts Java sooner. A job server has little work.
QUICK_JAVA = "-XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Djava.net.preferIPv4Stack=true"
_SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_SYLLABLES = [first + second for first in "bdgklmnprst" for second in "aeiou"]
VOCABULARY = [*_SPECIAL, *string.ascii_lowercase, ".", *_SYLLABLES, *(f"##{piece}" for piece in _SYLLABLES)]


@functools.cache
def corpus_files(count, documents):
    """Plain text by file name, a sentence a line. Every file repeats one document, for the shuffle to unite."""
    draw = random.Random(0)
    words = ["".join(draw.choices(_SYLLABLES, k=draw.randint(1, 4))) for _ in range(2000)]

    def document():
        lengths = [draw.randint(3, 25) for _ in range(draw.randint(1, 30))]
        return "".join(" ".join(draw.choices(words, k=length)) + ".\n" for length in lengths)

    repeated = document()
    return {
        f"part-{number}.txt": "\n".join([repeated, *(document() for _ in range(documents))]).encode()
        for number in range(count)
    }


def write_corpus(folder, files):
    """Gives the corpus's folder and the tokenizer's file."""
    (folder / "corpus").mkdir()
    for name, text in files.items():
        (folder / "corpus" / name).write_bytes(text)
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n")
    return folder / "corpus", folder / "vocab.txt"


def start_build(*arguments, program=MASKMILL, **settings):
    command = [*program, "build", "--json", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **settings)


def finish(process):
    """The exit status, the output and the messages."""
    with process:
        try:
            output, messages = process.communicate(timeout=600)
        finally:
            process.kill()
    return process.returncode, output, messages


def summary_of(process):
    status, output, messages = finish(process)
    assert status == 0, messages
    return json.loads(output)


def wait_for(condition, *, process=None, pause=0.1):
    """The first true value of `condition()`. The process must run until then."""
    deadline = time.monotonic() + 600
    while not (value := condition()):
        assert process is None or process.poll() is None, f"it ended too soon: {process.communicate()}"
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return value


def manual_arguments(page, text, replacements):
    """Those of the page's `maskmill build`, with its placeholders replaced."""
    (command,) = (line for line in commands_with(page, text) if line.startswith("maskmill build"))
    for placeholder, value in replacements.items():
        assert placeholder in command
        command = command.replace(placeholder, shlex.quote(str(value)))
    return shlex.split(command)[2:]


def assert_same_dataset(folder, expected_folder):
    """The same fingerprint and counts, and the same files byte for byte, with nothing left beside them."""

    def files(location):
        entries = storage.list_files(location)
        contents = {entry.location[len(location) :]: storage.read_bytes(entry.location) for entry in entries}
        return contents | {"/manifest.json": None}  # it names the inputs

    manifest, expected = read_manifest(str(folder)), read_manifest(str(expected_folder))
    assert manifest.fingerprint == expected.fingerprint
    assert manifest.counts == expected.counts
    assert files(str(folder)) == files(str(expected_folder))


def hiding(folder):
    """A prefix for a command that then sees the folder empty. There is none where the system forbids that."""
    prefix = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(folder)]
    with contextlib.suppress(OSError):
        if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return prefix
    return []


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def processes_in_group(group):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getpgid(process.pid) == group and process.status() != "zombie":
                found.append(process)
    return found


def assert_only_loopback(processes, *, more_ports_than):
    sockets = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            sockets += process.net_connections()
    assert len({socket.laddr.port for socket in sockets if socket.status == "LISTEN"}) > more_ports_than
    hosts = {address.ip for socket in sockets for address in (socket.laddr, socket.raddr) if address}
    assert hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


@contextlib.contextmanager
def running_job_server(jar, *arguments, folder):
    """Yields its address. It saves each build the start of a job server."""
    port = free_port()
    ports = [f"--job-port={port}", "--artifact-port=0", "--expansion-port=-1", f"--artifacts-dir={folder}"]
    with subprocess.Popen(["java", *QUICK_JAVA.split(), "-jar", jar, *arguments, *ports]) as server:
        try:
            wait_for(lambda: psutil.Process(server.pid).net_connections()[1:], process=server)
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()


def assert_options_are_known(endpoint, listed, groups):
    """`listed` are the job server's options, of their types, and none of the `groups` is missing."""
    import grpc
    from apache_beam.portability.api import beam_job_api_pb2, beam_job_api_pb2_grpc

    from maskmill.pipeline.runners.beam_options import given_options

    with grpc.insecure_channel(endpoint) as channel:
        request = beam_job_api_pb2.DescribePipelineOptionsRequest()
        stub = beam_job_api_pb2_grpc.JobServiceStub(channel)
        described = stub.DescribePipelineOptions(request, wait_for_ready=True, timeout=60).options
    kinds = beam_job_api_pb2.PipelineOptionType
    types = {
        option.name: {kinds.BOOLEAN: bool, kinds.INTEGER: int}.get(option.type, str) for option in described
    }
    assert listed.items() <= types.items()
    for name in (option.name for option in described if any(group in option.group for group in groups)):
        assert name in given_options([f"--{name}" if types[name] is bool else f"--{name}=1"])

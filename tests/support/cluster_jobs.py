"""A made-up corpus, and the `maskmill` command, for comparing cluster builds with local ones."""

import functools
import json
import random
import string
import subprocess
import sys
import time

MASKMILL = [sys.executable, "-m", "maskmill.pipeline"]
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


def start_build(*arguments, **settings):
    command = [*MASKMILL, "build", "--json", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **settings)


def finish(process):
    """The exit status, the output and the messages."""
    with process:
        try:
            output, messages = process.communicate(timeout=400)
        finally:
            process.kill()
    return process.returncode, output, messages


def summary_of(process):
    status, output, messages = finish(process)
    assert status == 0, messages
    return json.loads(output)


def wait_for(condition, *, process=None, pause=0.1):
    """The first true value of `condition()`. The process must run until then."""
    deadline = time.monotonic() + 240
    while not (value := condition()):
        assert process is None or process.poll() is None, f"it ended too soon: {process.communicate()}"
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return value

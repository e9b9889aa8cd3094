import json
import subprocess
import sys

from support.toy import toy_documents, write_jsonl, write_tokenizer

# It has no __main__ guard, and worker processes must not run it.
SCRIPT = """
import gc, json, logging, os, random, signal, sys, threading, warnings
import numpy as np, psutil
from maskmill.pipeline import build
from maskmill.schemas import Config, DataError

def state():
    loggers = {"": logging.root, **logging.root.manager.loggerDict}
    settings = {n: (l.level, list(l.handlers), list(l.filters)) for n, l in loggers.items() if hasattr(l, "level")}
    sampler = sys.modules.get("apache_beam.runners.worker.statesampler")
    return {
        "logging": {n: s for n, s in settings.items() if n.partition(".")[0] in ("", "apache_beam") and any(s)},
        "random": (random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]),
        "hooks": (threading.excepthook, sys.excepthook, warnings.showwarning),
        "signals": list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM))),
        "environment": (dict(os.environ), os.getcwd(), list(sys.path)),
        "gc": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "patched": bool(sampler) and type(vars(sampler.StateSampler)["__init__"]).__name__ != "function",
        "children": psutil.Process().children(),
    }

before, changed, config = state(), [], Config(tokenizer=sys.argv[1])
for workers in (1, 2):
    for corpus in sys.argv[2:]:
        try:
            print(build(corpus, "out", config, workers=workers, overwrite=True).fingerprint)
        except DataError as error:
            print(error)
        changed += [f"{name}: {value}"[:300] for name, value in state().items() if value != before[name]]
print(json.dumps(changed))
"""


def test_a_script_is_left_as_it_was_by_builds_that_end_well_or_badly(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "bad.jsonl").write_text('{"text": "ba"}\n{broken\n')
    corpora = [write_jsonl(tmp_path / "good.jsonl", toy_documents(20)), "bad.jsonl"]
    command = [sys.executable, "script.py", write_tokenizer(tmp_path), *corpora]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    *results, changed = done.stdout.splitlines()
    assert json.loads(changed) == []
    assert results[:2] == results[2:]
    assert "bad.jsonl, line 2" in results[1]
    assert done.stderr.count("1 worker,") == done.stderr.count("2 workers,") == 2
    assert not any(word in done.stderr for word in ("Traceback", "WARNING", "ERROR"))

"""The loader's NumPy core. These tests also run where torch is not installed."""

import subprocess
import sys

from maskmill.loader import Loader
from maskmill.pipeline.cli import main
from support.synthetic import bag, rows_of, write_dataset

PROGRAM = """
import sys
sys.modules["torch"] = None
import maskmill.loader as loaders
from maskmill.schemas import Mixture

path = sys.argv[1]
print(len(list(loaders.Loader(path, batch_size=5, framework="numpy", masked_lm_prob=0.3))))
print(len(list(loaders.MixtureLoader(Mixture(sources={"a": path, "b": path}), batch_size=5, framework="numpy"))))
for needs_torch in (lambda: loaders.Loader(path), lambda: loaders.Collator):
    try:
        needs_torch()
    except ImportError as error:
        print("pip install torch" in str(error))
"""


def test_numpy_batches_hold_the_stored_rows(tmp_path):
    dataset = write_dataset(tmp_path, [30, 10])
    assert bag(rows_of(*Loader(tmp_path, batch_size=8, framework="numpy"))) == bag(dataset.epoch(0))


def test_without_torch_numpy_works_and_the_rest_says_what_to_install(tmp_path):
    write_dataset(tmp_path, [20])
    output = subprocess.check_output([sys.executable, "-c", PROGRAM, tmp_path], text=True)
    assert output.split() == ["4", "8", "True", "True"]


def test_without_the_train_extra_one_line_names_the_install_command(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "accelerate", None)
    assert main(["train", "corpus", "--from", "model", "--output", "adapted"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith('pip install "maskmill[train]"')

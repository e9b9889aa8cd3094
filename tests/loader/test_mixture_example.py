import re
import shutil

import pytest

from maskmill.schemas import read_mixture
from support import ROOT
from support.ranks import run_example
from support.synthetic import write_dataset

pytest.importorskip("transformers")


def test_the_recipe_stopped_on_two_processes_resumes_on_one_with_the_same_batches(tmp_path):
    recipe = shutil.copy(ROOT / "examples/mmbert_recipe.toml", tmp_path)
    sources = read_mixture(recipe).sources
    for seed, (name, path) in enumerate(sources.items()):
        length = 64 if "long" in name else 32
        write_dataset(path, [30 + 5 * seed], [4], seed=seed, dupe_factor=0, max_seq_length=length)

    def train(ranks, checkpoint, *rest):
        options = ["--checkpoint", tmp_path / checkpoint, "--batch-tokens", 4096, *rest]
        return run_example("train_mixture.py", recipe, *options, ranks=ranks)

    unbroken, first, second = train(1, "a.pt"), train(2, "b.pt", "--stop-after", 14), train(1, "b.pt")

    expected, found = (re.findall(r"(step.*)  loss (.*)", output) for output in (unbroken, first + second))
    assert [step for step, _ in found] == [step for step, _ in expected]
    assert [float(loss) for _, loss in found] == pytest.approx(
        [float(loss) for _, loss in expected], abs=0.005
    )
    assert {"phase 0", "phase 1"} == set(re.findall(r"phase \d", first))
    assert {"phase 1", "phase 2"} == set(re.findall(r"phase \d", second))
    assert re.findall(r"validation  (\S+)", second) == list(sources)

import importlib
import pkgutil

from numba.core.dispatcher import Dispatcher

import maskmill.transforms
from support.building import build_toy
from support.toy import toy_definition, toy_documents, write_tokenizer


def test_each_kernel_is_compiled_once_for_each_width_of_token(tmp_path, monkeypatch):
    monkeypatch.setattr("maskmill.transforms.tokenize.encoding.encoder.SMALL_CORPUS_BYTES", 0)
    model = toy_definition("wordpiece")["model"]
    vocab = model["vocab"] | {f"filler{i}": i for i in range(len(model["vocab"]), 70_000)}
    wide = write_tokenizer(tmp_path / "wide", model=model | {"vocab": vocab})
    for objective in ("mlm", "nsp"):
        build_toy(tmp_path, toy_documents(20), objective=objective, packing="best-fit")
        build_toy(
            tmp_path, toy_documents(2), objective=objective, tokenizer=wide, masking="span", masked_lm_prob=1
        )
    names = [
        module.name for module in pkgutil.walk_packages(maskmill.transforms.__path__, "maskmill.transforms.")
    ]
    values = [value for name in names for value in vars(importlib.import_module(name)).values()]
    kernels = [value for value in values if isinstance(value, Dispatcher)]
    assert any(kernel.signatures for kernel in kernels)
    for kernel in kernels:
        assert len({str(types).replace("uint32", "uint16") for types in kernel.signatures}) <= 1, kernel

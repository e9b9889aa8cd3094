"""The rules of what may import what."""

import ast
import subprocess
import sys
import tomllib

import pytest

from support import ROOT
from support.decoded import rows_of

PACKAGES = ("schemas", "transforms", "pipeline", "loader")
SOURCES = sorted(path.relative_to(ROOT) for package in PACKAGES for path in (ROOT / package).rglob("*.py"))
MAY_IMPORT = {
    "schemas": [],
    "transforms": ["schemas"],
    "pipeline": ["transforms", "schemas", "loader"],
    "loader": ["schemas"],
}


def imports_of(path):
    for node in ast.walk(ast.parse((ROOT / path).read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("package", PACKAGES)
def test_imports_run_one_way(package):
    for path in (path for path in SOURCES if path.parts[0] == package):
        may_use_beam = package == "pipeline" or path.name in (
            "transform.py",
            "beam.py",
            "__init__.py",
            "elements.py",
            "context.py",
        )
        for name in imports_of(path):
            draws_masks = path.name == "batch_builder.py" and name[1:4] == ["transforms", "mask", "drawn"]
            assert name[0] != "maskmill" or name[1] in [package, *MAY_IMPORT[package]] or draws_masks, path
            assert may_use_beam or (name[0] != "apache_beam" and name[1:3] != ["transforms", "beam"]), path
            assert name[0] != "torch" or package == "loader", path
            if package in ("loader", "schemas"):
                needed = {"maskmill", "numpy", "pyarrow", "torch", *sys.stdlib_module_names}
                assert name[0] in needed or (path.name, name[0]) in {
                    ("shards.py", "isal"),
                    ("hub.py", "huggingface_hub"),
                }, path


def test_the_loader_runs_without_the_builders_dependencies():
    pytest.importorskip("torch")
    absent = ["apache_beam", "huggingface_hub", "isal", "msgspec", "numba", "tokenizers", "xxhash"]
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({absent})); from maskmill.loader import Loader\n"
        "print(sum(1 for _ in Loader(sys.argv[1], batch_size=1)))"
    )
    dataset = ROOT / "tests/released/format-1/mlm"
    assert int(subprocess.check_output([sys.executable, "-c", code, dataset])) == len(list(rows_of(dataset)))


def test_every_folder_of_code_is_packaged():
    packaged = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert set(packaged) == {".".join(["maskmill", *path.parent.parts]) for path in SOURCES}

"""The rules of what may import what."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT
from support.decoded import rows_of

PACKAGES = ("schemas", "transforms", "pipeline", "loader", "training")
SOURCES = sorted(path.relative_to(ROOT) for package in PACKAGES for path in (ROOT / package).rglob("*.py"))
MAY_IMPORT = {
    "schemas": [],
    "transforms": ["schemas"],
    "pipeline": ["transforms", "schemas", "loader"],
    "loader": ["schemas"],
    "training": ["loader", "schemas"],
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
            may_import = [package, *MAY_IMPORT[package], *["training"] * (path.parent.name == "cli")]
            assert name[0] != "maskmill" or name[1] in may_import or draws_masks, path
            assert may_use_beam or (name[0] != "apache_beam" and name[1:3] != ["transforms", "beam"]), path
            assert name[0] != "torch" or package in ("loader", "training"), path
            if package in ("loader", "schemas"):
                needed = {"maskmill", "numpy", "pyarrow", "torch", *sys.stdlib_module_names}
                assert name[0] in needed or (path.name, name[0]) in {
                    ("shards.py", "isal"),
                    ("hub.py", "huggingface_hub"),
                }, path


def folders_imported_by(path):
    for name in (name for name in imports_of(path) if name[0] == "maskmill"):
        imported = Path(*name[1:])
        yield next(folder for folder in (imported, *imported.parents) if (ROOT / folder).is_dir())


def test_only_main_imports_the_command_line():
    cli = Path("pipeline/cli")
    importers = [path for path in SOURCES if path.parent != cli and cli in folders_imported_by(path)]
    assert importers == [Path("pipeline/__main__.py")]


def test_no_folders_import_each_other():
    imported = {path.parent: set() for path in SOURCES}
    for path in (path for path in SOURCES if path.name != "__main__.py"):
        imported[path.parent] |= set(folders_imported_by(path)) - {path.parent}
    assert [(a, b) for a in imported for b in imported[a] if a in imported[b]] == []
    assert len(list(graphlib.TopologicalSorter(imported).static_order())) == len(imported)  # nor in a ring


def test_tests_lie_at_the_paths_of_their_source():
    folders = {path.parent.relative_to(ROOT / "tests") for path in (ROOT / "tests").rglob("test_*.py")}
    assert folders <= {Path(), *(path.parent for path in SOURCES)}


def test_the_loader_runs_without_the_builders_dependencies():
    pytest.importorskip("torch")
    absent = ["apache_beam", "huggingface_hub", "isal", "msgspec", "numba", "tokenizers", "xxhash"]
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({absent})); from maskmill.loader import Loader\n"
        "print(sum(1 for _ in Loader(sys.argv[1], batch_size=1, attention='own')))"
    )
    dataset = ROOT / "tests/released/format-1/mlm"
    assert int(subprocess.check_output([sys.executable, "-c", code, dataset])) == len(list(rows_of(dataset)))


def test_every_folder_of_code_is_a_package():
    assert [path for path in SOURCES if not (ROOT / path.parent / "__init__.py").exists()] == []

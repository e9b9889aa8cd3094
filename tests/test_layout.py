"""The rules of what may import what."""

import ast
import sys
import tomllib

import pytest

from support import ROOT

PACKAGES = ("schemas", "transforms", "pipeline", "loader")
SOURCES = sorted(path.relative_to(ROOT) for package in PACKAGES for path in (ROOT / package).rglob("*.py"))
MAY_IMPORT = {
    "schemas": [],
    "transforms": ["schemas"],
    "pipeline": ["transforms", "schemas"],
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
        may_use_beam = package == "pipeline" or path.parts[1] == "beam"
        for name in imports_of(path):
            assert name[0] != "maskmill" or name[1] in [package, *MAY_IMPORT[package]], path
            assert may_use_beam or (name[0] != "apache_beam" and name[1:3] != ["transforms", "beam"]), path
            assert name[0] != "torch" or package == "loader", path
            if package in ("loader", "schemas"):
                assert name[0] in {"maskmill", "numpy", "pyarrow", "torch", *sys.stdlib_module_names}, path


def test_every_folder_of_code_is_packaged():
    packaged = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert set(packaged) == {".".join(["maskmill", *path.parent.parts]) for path in SOURCES}

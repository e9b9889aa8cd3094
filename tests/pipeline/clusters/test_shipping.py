import importlib.metadata
import os
import subprocess
import sys
import tomllib
import zipfile

import pytest
from packaging.requirements import Requirement

from maskmill.pipeline.clusters.shipping import write_wheel
from support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def requirements(wheel):
    (distribution,) = importlib.metadata.distributions(path=[str(wheel)])
    return {requirement.name: requirement for requirement in map(Requirement, distribution.requires)}


def test_the_wheel_holds_every_module_as_it_is(tmp_path):
    wheel = zipfile.ZipFile(write_wheel(tmp_path, pin=True))
    folders = PROJECT["tool"]["setuptools"]["package-dir"].values()
    modules = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    assert {name: wheel.read(name) for name in wheel.namelist() if name.endswith(".py")} == {
        f"maskmill/{path.relative_to(ROOT)}": path.read_bytes() for path in modules
    }
    assert not any("__pycache__" in name for name in wheel.namelist())


def test_it_pins_each_dependency_but_beam_to_what_is_installed(tmp_path):
    pinned = requirements(write_wheel(tmp_path, pin=True))
    listed = map(Requirement, PROJECT["project"]["dependencies"])
    assert pinned.keys() == {r.name for r in listed if not r.marker or r.marker.evaluate()} - {"apache-beam"}
    for name, requirement in pinned.items():
        assert str(requirement.specifier) == f"=={importlib.metadata.version(name)}"


def test_pip_installs_it_and_that_installation_ships_the_same_wheel(tmp_path):
    pytest.importorskip("pip")
    wheel = write_wheel(tmp_path, pin=True)
    install = ["pip", "install", "--quiet", "--no-index", "--no-deps", "--target", tmp_path / "site", wheel]
    subprocess.run([sys.executable, "-m", *install], check=True, capture_output=True)

    (tmp_path / "again").mkdir()
    ship = (
        "import pathlib, maskmill.pipeline.clusters.shipping as s;"
        "s.write_wheel(pathlib.Path('again'), pin=True); print(s.__file__)"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    source = subprocess.check_output([sys.executable, "-c", ship], cwd=tmp_path, env=environment, text=True)
    assert source.startswith(str(tmp_path / "site"))
    assert (tmp_path / "again" / wheel.name).read_bytes() == wheel.read_bytes()

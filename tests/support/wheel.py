"""Installs the package as users get it, away from the checkout."""

import shutil
import subprocess
import sys

from support import ROOT

PACKAGES = ("schemas", "transforms", "pipeline", "loader", "training")


def install_wheel(folder):
    """Returns the folder for PYTHONPATH, whose `bin` has the command."""
    source, site = folder / "source", folder / "site"
    for name in PACKAGES:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, source], check=True
    )
    return site

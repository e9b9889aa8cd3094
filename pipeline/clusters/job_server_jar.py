"""Makes Beam's job server from its libraries, once. That needs a JDK and Maven.

Beam's published jar listens on all interfaces, without authentication. This one listens on loopback, and so do
the servers that it makes the cluster open for the Python workers. It refers to the folders of jars beside it.
"""

import hashlib
import os
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path

from maskmill.pipeline.console.progress import say
from maskmill.schemas.errors import MaskmillError, UsageError

FLINK_VERSION = "1.20"  # as in the pom
MAIN_CLASSES = {
    "flink": "org.apache.beam.runners.flink.FlinkJobServerDriver",
    "spark": "org.apache.beam.runners.spark.SparkJobServerDriver",
}
_POM, _PATCH = (Path(__file__).with_name(name) for name in ("job_server_pom.xml", "PatchBeam.java"))


def _cached_jar(runner: str) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "maskmill"
    recipe = hashlib.sha256(b"".join(map(Path.read_bytes, (_POM, _PATCH, Path(__file__))))).hexdigest()[:12]
    return cache / f"{runner}-job-server-{recipe}" / "job-server.jar"


def check_tools(runner: str) -> None:
    for program in ["java"] if _cached_jar(runner).exists() else ["java", "javac", "mvn"]:
        if shutil.which(program) is None:
            raise UsageError(
                f"{program} is not on the PATH, and a job server that listens only on loopback is made with it; "
                f"install JDK 17 and Maven, or give Beam's published jar as --{runner}_job_server_jar, which "
                "listens on all interfaces without authentication"
            )


def job_server_jar(runner: str) -> Path:
    check_tools(runner)
    if (jar := _cached_jar(runner)).exists():
        return jar
    say(f"Fetching Beam's job server with Maven, once, into {jar.parent} ...")
    jar.parents[1].mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=jar.parents[1]) as scratch:
        new, classes = Path(scratch, "new"), Path(scratch, "classes")
        copy = ["dependency:copy-dependencies", "-DincludeScope=runtime", f"-DoutputDirectory={new}/beam"]
        _run("mvn", "--batch-mode", "--quiet", "--file", shutil.copy(_POM, scratch), "-P", runner, *copy)
        _run("java", "-cp", f"{new}/beam/*", _PATCH, classes, MAIN_CLASSES[runner])
        # Into the jars themselves, as a cluster may order its class path in any way.
        for name in ("sdks-java-core", f"runners-{runner}"):
            _replace_classes(next(new.glob(f"beam/beam-{name}-*")), classes)
        (new / runner).mkdir()
        for library in (new / "beam").glob(f"{runner}-*"):  # a cluster has its own
            library.rename(new / runner / library.name)
        listed = "".join(f"  {library.relative_to(new)}\n" for library in sorted(new.glob("*/*.jar")))
        manifest = f"Manifest-Version: 1.0\nMain-Class: {MAIN_CLASSES[runner]}\nClass-Path: \n{listed}"
        with zipfile.ZipFile(new / jar.name, "w") as archive:
            archive.writestr("META-INF/MANIFEST.MF", manifest)
        if not jar.exists():  # another run may have finished first
            new.rename(jar.parent)
    return jar


def _replace_classes(library: Path, classes: Path) -> None:
    with zipfile.ZipFile(library) as old:
        contents = {name: old.read(name) for name in old.namelist()}
    with zipfile.ZipFile(library, "w", zipfile.ZIP_DEFLATED) as new:
        for name, content in contents.items():
            new.writestr(name, (classes / name).read_bytes() if (classes / name).is_file() else content)


def _run(*command: str | Path) -> None:
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    if done.returncode:
        cause = next(filter(str.strip, done.stdout.splitlines()), f"status {done.returncode}")
        raise MaskmillError(
            f"Beam's job server can't be made, as {command[0]} failed ({cause[:400]}); check that it has JDK 17, "
            "and that Maven reaches its repository or a mirror in ~/.m2/settings.xml"
        )

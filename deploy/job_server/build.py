"""Makes Beam's job server from its libraries, and prints the jar's path. It needs JDK 17 and Maven.

    python deploy/job_server/build.py flink

Beam's published jar listens on all interfaces, without authentication. This one listens on loopback, and so do
the servers that it makes the cluster open for the Python workers. It refers to the folders of jars beside it.
"""

import argparse
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "maskmill"
MAIN_CLASSES = {
    "flink": "org.apache.beam.runners.flink.FlinkJobServerDriver",
    "spark": "org.apache.beam.runners.spark.SparkJobServerDriver",
}


def job_server_jar(runner: str) -> Path:
    pom, patch = HERE / "pom.xml", HERE / "PatchBeam.java"
    recipe = hashlib.sha256(b"".join(map(Path.read_bytes, (pom, patch, Path(__file__))))).hexdigest()[:12]
    jar = CACHE / f"{runner}-job-server-{recipe}" / "job-server.jar"
    for program in ["java"] if jar.exists() else ["java", "javac", "mvn"]:
        if shutil.which(program) is None:
            sys.exit(f"{program} is not on the PATH: install JDK 17 and Maven")
    if not jar.exists():
        print("Fetching Beam's job server with Maven, once ...", file=sys.stderr)
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            new, classes = Path(scratch, "new"), Path(scratch, "classes")
            copy = ["dependency:copy-dependencies", "-DincludeScope=runtime", f"-DoutputDirectory={new}/beam"]
            run("mvn", "--batch-mode", "--quiet", "--file", pom, "--activate-profiles", runner, *copy)
            run("java", "-cp", f"{new}/beam/*", patch, classes, MAIN_CLASSES[runner])
            # Into the jars themselves, as a cluster may order its class path in any way.
            for name in ("sdks-java-core", f"runners-{runner}"):
                replace_classes(next(new.glob(f"beam/beam-{name}-*")), classes)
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


def replace_classes(library: Path, classes: Path) -> None:
    with zipfile.ZipFile(library) as old:
        contents = {name: old.read(name) for name in old.namelist()}
    with zipfile.ZipFile(library, "w", zipfile.ZIP_DEFLATED) as new:
        for name, content in contents.items():
            new.writestr(name, (classes / name).read_bytes() if (classes / name).is_file() else content)


def run(*command: str | Path) -> None:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}\n{command[0]} failed, as shown above")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runner", choices=MAIN_CLASSES)
    print(job_server_jar(parser.parse_args().runner))

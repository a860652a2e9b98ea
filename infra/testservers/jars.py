"""Apache Kafka's jars, fetched from Maven Central once for each version of pom.xml."""

import hashlib
import shutil
import subprocess
from pathlib import Path

from platformdirs import user_cache_path

from keryx.contracts.errors import KeryxError
from keryx.embedded.files import lock

_POM = Path(__file__).with_name("pom.xml")


def java_command(main_class: str, *arguments: str, heap: str, log_level: str) -> list[str]:
    return [
        _program("java"),
        f"-Xmx{heap}",
        # The quick compiler and the simple collector: a short start matters more than peak speed.
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-XX:-UsePerfData",
        f"-Dorg.slf4j.simpleLogger.defaultLogLevel={log_level}",
        "-Dorg.slf4j.simpleLogger.showDateTime=true",
        "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
        "-cp",
        str(_jars() / "*"),
        main_class,
        *arguments,
    ]


def _jars() -> Path:
    version = hashlib.sha256(_POM.read_bytes()).hexdigest()[:12]
    jars = user_cache_path("keryx") / "kafka" / version
    jars.parent.mkdir(parents=True, exist_ok=True)
    with lock(jars.with_suffix(".lock")):
        if not jars.exists():
            _download(jars)
    return jars


def _download(jars: Path) -> None:
    draft, log = jars.with_suffix(".partial"), jars.with_suffix(".log")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    shutil.copy(_POM, draft)  # Maven leaves files beside its pom.
    goal = ["dependency:copy-dependencies", f"-DoutputDirectory={draft}"]
    with log.open("w") as output:
        maven = subprocess.run(
            [_program("mvn"), "--batch-mode", *goal], cwd=draft, stdout=output, stderr=output
        )
    if maven.returncode != 0:
        raise KeryxError(f"Maven could not fetch Apache Kafka. See {log}.")
    draft.rename(jars)


def _program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise KeryxError(f"Apache Kafka needs Docker, or Java 17 and Maven; {name} is not on PATH.")

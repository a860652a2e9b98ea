"""GSM8K's first problems through `keryx dev` and `keryx submit`, beside the bare embedded model.

An answer is right if its last number is the problem's. The bare model gets the question alone, at
temperature 0, from the same server and with the same limit on a reply's length.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import httpx
from dotenv import dotenv_values

from benchmarks.harness.running import BenchmarkError, progress, run, scratch_folder, wait_for
from keryx.embedded import prepare_model, processes, spawn

KERYX = [sys.executable, "-m", "keryx"]
_NUMBER = re.compile(r"(?:(?<![\w)])-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?")
_SECONDS_A_PROBLEM = 900  # patience: five plans on a small model are slow
_AT_ONCE = 4  # the model writes a few replies in little more time than one
_SETTINGS = {
    "KERYX_EMBEDDED_SLOTS": str(_AT_ONCE),
    "KERYX_MAX_ACTIVE": str(_AT_ONCE),  # more jobs would push each other's prompts out of its cache
    "KERYX_MODEL_TIMEOUT": "3000",
    "KERYX_KAFKA_FETCH_WAIT_MAX_MS": "250",  # leaves the cores to the model
}


class Problem(NamedTuple):
    id: str
    question: str
    answer: Decimal


def main() -> Iterator[str]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gsm8k", description=__doc__)
    parser.add_argument("file", type=Path, help="GSM8K's test.jsonl")
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--keep", type=Path, help="a new folder to leave the run's files in")
    options = parser.parse_args()
    if options.count < 1:
        parser.error("--count must be at least 1")
    problems = read_problems(options.file, options.count)

    prepare_model()
    with scratch_folder(options.keep) as folder, running_dev(folder) as variables:
        began = time.monotonic()
        results = submit_all(problems, folder)
        submitted = time.monotonic()
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            bare = dict(threads.map(lambda p: (p.id, _ask_bare_model(p, variables)), problems))
        bare_seconds = time.monotonic() - submitted

    through_keryx = {id: result["output"] for id, result in results.items()}
    statuses = Counter(_status(results.get(problem.id)) for problem in problems)
    print(f"{'problem':<10}{'answer':>10}{'keryx':>12}{'bare':>12}  job")
    for id, _, answer in problems:
        ours, theirs = last_number(through_keryx.get(id)), last_number(bare[id])
        print(f"{id:<10}{answer:>10}{ours!s:>12}{theirs!s:>12}  {_status(results.get(id))}")
    print(f"Jobs: {', '.join(f'{count} {status}' for status, count in statuses.items())}")
    for name, answers, seconds in (
        ("Through keryx", through_keryx, submitted - began),
        (f"{variables['KERYX_MODEL']} alone", bare, bare_seconds),
    ):
        right = sum(last_number(answers.get(p.id)) == p.answer for p in problems)
        print(f"{name}: {right} of {len(problems)} right, in {seconds:.0f} s")
    if left := len(problems) - sum(result["status"] != "waiting" for result in results.values()):
        yield f"{left} jobs did not end"


def last_number(text: str | None) -> Decimal | None:
    numbers = _NUMBER.findall(text or "")
    return Decimal(numbers[-1].replace(",", "")) if numbers else None


def _status(result: dict[str, Any] | None) -> str:
    if result is None:
        return "no result"
    return (
        f"{result['status']} ({result['error']['code']})" if result["error"] else result["status"]
    )


def read_problems(path: Path, count: int) -> list[Problem]:
    try:
        with path.open(encoding="utf-8") as lines:
            problems = [
                Problem(
                    f"gsm8k-{number}",
                    row["question"],
                    Decimal(row["answer"].rpartition("####")[2].replace(",", "")),
                )
                for number, row in enumerate(map(json.loads, islice(lines, count)), 1)
            ]
    except (OSError, ValueError, LookupError, TypeError, ArithmeticError) as error:
        raise BenchmarkError(f"Cannot read {path} as GSM8K's JSON Lines: {error!r}") from None
    if len(problems) < count:
        raise BenchmarkError(f"{path} has only {len(problems)} problems.")
    return problems


def place(folder: Path) -> dict[str, Any]:
    """The default agent can read its working folder, so that one stays empty."""
    (folder / "empty").mkdir(exist_ok=True)
    home = {"KERYX_HOME": str(folder / "home")}
    return {"cwd": folder / "empty", "env": os.environ | _SETTINGS | home}


@contextmanager
def running_dev(folder: Path, *options: str) -> Iterator[dict[str, Any]]:
    """Yields the running stack's variables."""
    log, env_file = folder / "dev.log", folder / "home" / "env"
    env_file.unlink(missing_ok=True)
    with log.open("wb") as output:
        dev = spawn([*KERYX, "dev", *options], stdout=output, stderr=output, **place(folder))
    try:
        wait_for(lambda: env_file.exists() or dev.poll() is not None, "keryx dev to be ready")
        if dev.poll() is not None:
            raise BenchmarkError(f"keryx dev ended: {log.read_text().strip()}")
        yield dotenv_values(env_file)
    finally:
        processes.stop(dev, signal.SIGTERM, seconds=60)


def submit_all(problems: Sequence[Problem], folder: Path) -> dict[str, dict[str, Any]]:
    """The results that came in time, by job."""
    jobs, printed = folder / "jobs.jsonl", folder / "results.jsonl"
    jobs.write_text(
        "".join(json.dumps({"id": p.id, "objective": p.question}) + "\n" for p in problems)
    )
    progress(f"submitting {len(problems)} jobs")
    with printed.open("wb") as output:
        command = [*KERYX, "submit", str(jobs), "--wait", "--json"]
        submit = spawn(command, stdout=output, **place(folder))
    try:
        submit.wait(_SECONDS_A_PROBLEM * len(problems))
    except subprocess.TimeoutExpired:
        progress("gave up waiting for the jobs")
    finally:
        processes.stop(submit, signal.SIGINT)
    results = map(json.loads, printed.read_text("utf-8").split("\n")[:-1])
    return {result["id"]: result for result in results}


def _ask_bare_model(problem: Problem, variables: dict[str, Any]) -> str:
    progress(f"asking the bare model {problem.id}")
    try:
        response = httpx.post(
            f"{variables['KERYX_MODEL_URL']}/chat/completions",
            headers={"Authorization": f"Bearer {variables['KERYX_MODEL_KEY']}"},
            json={
                "model": variables["KERYX_MODEL"],
                "messages": [{"role": "user", "content": problem.question}],
                "temperature": 0,
                "max_tokens": int(variables["KERYX_MODEL_MAX_TOKENS"]),
            },
            timeout=_SECONDS_A_PROBLEM * _AT_ONCE,
            trust_env=False,
        ).raise_for_status()
    except httpx.HTTPError as error:
        raise BenchmarkError(f"The bare model did not answer {problem.id}: {error}") from None
    return str(response.json()["choices"][0]["message"]["content"])


if __name__ == "__main__":
    run(main)

"""Jobs, scores, export, training, evaluation, and a served adapter that answers a job.

The 1.7B model answers and judges GSM8K's first problems. The 135M model is trained on the runs that
are harvested, and is evaluated on the problems that follow. Needs the train extra.
"""

import argparse
import json
import os
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks import gsm8k
from benchmarks.gsm8k import Problem, last_number
from benchmarks.harness.running import ROOT, BenchmarkError, progress, run
from benchmarks.learning import agreement
from keryx.embedded import prepare_model
from keryx.learning.settings import ScoreSettings

_STUDENT = "HuggingFaceTB/SmolLM2-135M-Instruct"
_APP = "--app", "benchmarks.learning.app:app"
_SETTINGS = {
    "KERYX_MAX_PLAN_STEPS": "1",
    "KERYX_LEASE_SECONDS": "30",  # the model can keep a worker from the cores for seconds
    "PYTHONPATH": str(ROOT),
}
_TRAINED = """Trained on {rows} rows: {steps} of {planned_steps} steps
That was {tokens:,} tokens in {seconds:.0f} s
Loss on {held_out_rows} held-out rows: {loss_before} before, {loss_after} after"""


def main() -> Iterator[str]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.learning", description=__doc__)
    parser.add_argument("file", type=Path, help="GSM8K's test.jsonl")
    parser.add_argument("folder", type=Path, help="for its files; a second run goes on from them")
    parser.add_argument("--runs", type=int, default=50, help="to answer and judge")
    parser.add_argument("--cases", type=int, default=30, help="to evaluate on")
    parser.add_argument("--minutes", type=float, default=10, help="of training, at most")
    parser.add_argument("--judge-only", action="store_true", help="stop before training")
    options = parser.parse_args()
    if min(options.runs, options.cases) < 6:
        parser.error("--runs and --cases must be at least 6")
    problems = gsm8k.read_problems(options.file, options.runs + options.cases)
    answered, suite = problems[: options.runs], problems[options.runs :]
    folder = options.folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    os.environ.update(
        _SETTINGS, GSM8K_FILE=str(options.file.absolute()), GSM8K_COUNT=str(options.runs)
    )

    if not (judged := folder / "judged.json").exists():
        judged.write_text(json.dumps(_answer_and_judge(answered, folder)))
    _report_on_the_judge(answered, **json.loads(judged.read_text()))
    if not options.judge_only:
        os.environ["KERYX_EMBEDDED_MODEL"] = _STUDENT
        prepare_model()
        with gsm8k.running_dev(folder, *_APP):
            decision = _train_and_evaluate(suite, options.minutes, folder)
            yield from _serve(decision, suite[0], folder)


def _answer_and_judge(problems: Sequence[Problem], folder: Path) -> dict[str, Any]:
    """All jobs come first, or the judge's prompts would push theirs out of the model's cache."""
    prepare_model()
    with gsm8k.running_dev(folder, *_APP):
        results = gsm8k.submit_all(problems, folder)
        if len(results) < len(problems):
            raise BenchmarkError(f"Only {len(results)} jobs ended. Run this again.")
        listing = "scores", "list", "--limit", len(problems)
        scored = {score["job_id"] for score in _keryx(folder, *listing)}
        completed = [id for id, result in results.items() if result["status"] == "completed"]
        if left := [id for id in completed if id not in scored]:
            progress(f"judging {len(left)} runs")
            _keryx(folder, "scores", "redo", *left, "--wait")
        return {"results": results, "scores": _keryx(folder, *listing)}


def _report_on_the_judge(
    problems: Sequence[Problem], results: dict[str, Any], scores: list[dict[str, Any]]
) -> None:
    right = {p.id for p in problems if last_number(results[p.id]["output"]) == p.answer}
    rated = [score for score in scores if score["overall"] is not None]
    print(f"Of {len(problems)} runs, {len(right)} are right and {len(rated)} have a score")
    pairs = [(_passes(score), score["job_id"] in right) for score in rated]
    print("\n".join(agreement.in_words(pairs)))
    harvested = {score["job_id"] for score in scores if score["harvested"]}
    print(
        f"With the known-answer scorer: {len(harvested)} harvested, {len(harvested - right)} wrong"
    )


def _passes(score: dict[str, Any]) -> bool:
    """Whether it would be harvested on the judge's word alone."""
    marks = ScoreSettings()
    least = min(score[name]["value"] for name in ("plan_coherence", "factual_grounding"))
    return bool(score["overall"] >= marks.harvest_overall and least >= marks.harvest_judged)


def _train_and_evaluate(suite: Sequence[Problem], minutes: float, folder: Path) -> Any:
    if not (decided := folder / "decision.json").exists():
        cases = [{"id": p.id, "objective": p.question, "expected": str(p.answer)} for p in suite]
        (file := folder / "suite.jsonl").write_text("".join(f"{json.dumps(c)}\n" for c in cases))
        decision = _keryx(
            folder,
            *("adapters", "nightly", "--suite", file, "--no-scores", "--timeout", 3000),
            *("--min-rows", 1, "--test-share", 0.2, "--max-minutes", minutes),
        )
        if decision["outcome"] == "skipped":
            raise BenchmarkError(f"Nothing was trained. {decision['reason']}")
        decided.write_text(json.dumps(decision))
    decision = json.loads(decided.read_text())
    print(_TRAINED.format(**decision["training"]))
    for when, one in zip(("Before", "After"), decision["evaluation"]["runs"], strict=True):
        completed = sum(outcome["status"] == "completed" for outcome in one["outcomes"])
        rate = "{passed} of {cases} right ({low:.0%} to {high:.0%})".format(**one["success"])
        print(f"{when}: {rate}; {completed} completed; {one['tokens']:,} tokens")
    print(f"The adapter was {decision['outcome']}. {decision['reason']}")
    return decision


def _serve(decision: dict[str, Any], problem: Problem, folder: Path) -> Iterator[str]:
    """One that did not win is forced into service, only to show that it can be served."""
    if decision["outcome"] != "promoted":
        _keryx(folder, "adapters", "promote", decision["training"]["adapter"], "--force")
    result = _keryx(folder, "run", problem.question)
    models = [
        row["model"] for row in _keryx(folder, "usage", "--job", result["id"], "--by", "model")
    ]
    print(f"{', '.join(models)} answered {problem.id}: {result['output']!r}")
    if models != [decision["adapter"]] or result["status"] != "completed":
        yield "a job that the adapter answers"


def _keryx(folder: Path, *arguments: object) -> Any:
    command = [*gsm8k.KERYX, *map(str, arguments), "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, **gsm8k.place(folder))
    if not done.stdout:
        raise BenchmarkError(f"`keryx {arguments[0]}` ended with {done.returncode}.")
    return json.loads(done.stdout)


if __name__ == "__main__":
    run(main)

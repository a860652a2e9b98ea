"""An agent with no tools, right often enough that the judge has both kinds to tell apart."""

import os
from pathlib import Path

from benchmarks.gsm8k import last_number, read_problems
from keryx import Agent, App, Run

_PROBLEMS = read_problems(Path(os.environ["GSM8K_FILE"]), int(os.environ["GSM8K_COUNT"]))
_ANSWERS = {problem.id: problem.answer for problem in _PROBLEMS}


def known_answer(run: Run) -> bool | None:
    return last_number(run.output) == _ANSWERS[run.id] if run.id in _ANSWERS else None


solver = Agent(
    "default",
    instructions='When told to "Work out" something, begin with "Step 1:", show each sum, and end '
    "with the answer.",
    pass_score=0,  # so that wrong answers reach the judge too
    max_plans=1,
    scorers=[known_answer],
)
app = App(agents=[solver])

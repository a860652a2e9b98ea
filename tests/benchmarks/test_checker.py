"""The chaos checker passes a sound history, and finds each way in which one can be wrong."""

import json

import pytest

from benchmarks.chaos.checker import check, wrong_scores
from benchmarks.chaos.workload import AGENT, CHAIN, PlannedJob, fan, has_effect
from benchmarks.harness.ledger import LedgerReader

JOBS = [
    PlannedJob("j", "chain", CHAIN),
    PlannedJob("j", "fan", fan(3)),
    PlannedJob("j", "agent", AGENT),
]


class Run:
    """A sound run of one job, for a test to spoil."""

    def __init__(self, job):
        self.job = job
        self.links, self.ledger = [], []
        for stage in job.stages:
            saw = list(self.links)
            for place in stage:
                self.links.append(self.attempt(place, "first", saw, has_effect(place)))
        self.paid = next(place for place in job.places if has_effect(place))
        self.results = [self.result()]

    def attempt(self, place, nonce, saw=None, with_effect=False):
        link = f"{place}:{nonce}"
        if saw is None:
            saw = next(e["saw"] for e in self.ledger if e["link"] == f"{place}:first")
        self.ledger.append({"what": "attempt", "job": "j", "link": link, "saw": saw})
        if with_effect:
            self.ledger.append({"what": "effect", "job": "j", "link": link})
        return link

    def result(self, links=None, sequence=2, **fields):
        links = self.links if links is None else links
        return {
            "id": "j",
            "event_id": f"event-{sequence}",
            "sequence": sequence,
            "status": "completed",
            "output": " ".join(links) if self.job.kind == "agent" else {"links": links},
            "error": None,
            "usage": {"steps": self.job.steps},
        } | fields

    def findings(self):
        found = vars(check([self.job], self.results, self.ledger))
        return {name for name, subjects in found.items() if subjects}


@pytest.fixture(params=JOBS, ids=lambda job: job.kind)
def run(request):
    return Run(request.param)


def test_a_sound_run_passes(run):
    assert check([run.job], run.results, run.ledger).are_clean


def test_lost_attempts_waits_and_repeated_results_are_allowed(run):
    for place in run.job.places:
        run.attempt(place, "lost")
    run.results += [run.result(sequence=1, status="waiting", output=None), run.result()]
    assert run.findings() == set()


def test_a_job_with_no_result_is_lost(run):
    run.results = []
    assert run.findings() == {"jobs_lost"}
    assert not check([run.job], run.results, run.ledger).are_clean


@pytest.mark.parametrize("status", ["waiting", "failed", "cancelled"])
def test_a_job_that_did_not_complete_is_lost(run, status):
    run.results = [run.result(status=status)]
    assert run.findings() == {"jobs_lost"}


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda links: links[1:], id="skipped"),
        pytest.param(lambda links: [links[0], *links], id="twice"),
        pytest.param(lambda links: links[::-1], id="out of order"),
        pytest.param(lambda links: [*links[:-1], links[-1] + "x"], id="made by no attempt"),
    ],
)
def test_an_output_with_the_wrong_steps_is_wrong(run, spoil):
    run.results = [run.result(spoil(run.links))]
    assert run.findings() == {"wrong_outputs"}


def test_a_stale_attempt_that_overwrote_what_successors_saw_is_found(run):
    stale = run.attempt(run.job.places[0], "stale")
    run.results = [run.result([stale, *run.links[1:]])]
    assert run.findings() == {"wrong_outputs"}


def test_an_attempt_that_was_given_another_history_is_found(run):
    run.attempt(run.job.places[-1], "astray", saw=["open:other"])
    assert run.findings() == {"wrong_outputs"}


def test_a_step_that_was_counted_twice_is_found(run):
    run.results = [run.result(usage={"steps": run.job.steps + 1})]
    assert run.findings() == {"wrong_outputs"}


def test_a_repeated_effect_is_found_even_in_a_lost_job(run):
    run.attempt(run.paid, "again", with_effect=True)
    assert run.findings() == {"effects_repeated"}
    run.results = []
    assert run.findings() == {"effects_repeated", "jobs_lost"}


def test_a_missing_effect_is_found(run):
    run.ledger.remove({"what": "effect", "job": "j", "link": f"{run.paid}:first"})
    assert run.findings() == {"effects_missing", "wrong_outputs"}


@pytest.mark.parametrize(
    "fields",
    [
        pytest.param({"event_id": "other"}, id="another event_id"),
        pytest.param({"metadata": {"new": 1}}, id="other content"),
        pytest.param({"sequence": 3}, id="a second ending"),
        pytest.param({"sequence": 1, "status": "waiting", "event_id": "event-2"}, id="shared id"),
        pytest.param({"id": "stranger"}, id="a job nobody sent"),
    ],
)
def test_results_that_disagree_are_found(run, fields):
    run.results.append(run.result(**fields))
    assert run.findings() == {"results_in_conflict"}


def test_the_ledger_is_read_past_a_line_cut_short_and_never_in_halves(tmp_path):
    path = tmp_path / "ledger"
    reader = LedgerReader(path)
    path.write_text(f'\n{{"n": 1\n{json.dumps({"n": 2})}\n\n{{"n"')
    assert list(reader.new_entries()) == [{"n": 2}]
    with path.open("a") as file:
        file.write(": 3}\n")
    assert list(reader.new_entries()) == [{"n": 3}]


def test_each_agent_job_must_have_one_perfect_score_and_no_other_job_any():
    chain, _, agent = JOBS
    once = [("j", "completed")]
    assert not wrong_scores([agent], {"j": 1}, once) | wrong_scores([chain], {}, [])
    for scores, scorings in (({}, []), ({"j": 0.9}, once), ({"j": 1}, once * 2)):
        assert wrong_scores([agent], scores, scorings)
    assert wrong_scores([chain], {"j": 1}, once)

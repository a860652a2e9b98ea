"""The worker's loop: claim, run, commit, announce."""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Coroutine, Mapping, Sequence
from functools import partial

from opentelemetry.trace import INVALID_SPAN, Span

from keryx import metrics, tracing
from keryx.bus.producer import Bus
from keryx.bus.topics import KEEPER
from keryx.contracts.messages import Announcement
from keryx.faults import fault_point
from keryx.graph.program import Program
from keryx.graph.store import SharedStore
from keryx.logs import current_work
from keryx.settings import Settings
from keryx.store.database import Database, NoLeaseError, StatementError
from keryx.store.errands import Errands
from keryx.store.lease import Holding, Lease
from keryx.store.steps import Claim, Committed, Report, StepStore, Watch
from keryx.watchdog import Turn
from keryx.worker.attempt import Attempt
from keryx.worker.cache import Cached, StateCache
from keryx.worker.inbox import Hint, Inbox
from keryx.worker.outcomes import Done, Fail, Outcome
from keryx.worker.quarantine import Quarantine
from keryx.worker.reports import report_of
from keryx.worker.step import failure_of
from keryx.worker.threads import WatchedThreads
from keryx.worker.transition import end_transition, start_transition

log = logging.getLogger("keryx")

_HAND_BACK_SECONDS = 3


class Worker:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        bus: Bus,
        lease: Lease,
        programs: Mapping[str, Program],
        roles: Sequence[str],
    ) -> None:
        self._settings = settings
        self._bus = bus
        self._lease = lease
        self._programs = programs
        self._errands = Errands(settings, lease.id)
        for program in programs.values():
            program.store = SharedStore.in_place_of(
                program.given_store, self._errands.rows, settings.max_output_bytes
            )
        self._store = StepStore(database, lease.id)
        self._cache = StateCache(self._store, programs, settings.cache_bytes)
        self._inboxes = [Inbox(bus, role, settings.concurrency) for role in roles]
        self._attempts: dict[tuple[str, int, int], Attempt] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._quarantine = Quarantine(lambda: bool(self._attempts or self._claiming))
        self._claiming: set[int] = set()
        self._unclaimed: set[Holding] = set()
        self._beat = asyncio.Event()
        self._is_draining = False
        metrics.start_worker_series(roles, programs)
        lease.on_beat = self._compare_holdings
        asyncio.get_running_loop().set_default_executor(WatchedThreads())

    async def run(self) -> None:
        async with asyncio.TaskGroup() as loops:
            loops.create_task(self._look_in_postgres())
            for inbox in self._inboxes:
                loops.create_task(self._serve(inbox))
                loops.create_task(inbox.subscription.watch())

    async def _serve(self, inbox: Inbox) -> None:
        while not self._is_draining:
            await inbox.wait_for_work()
            await self._quarantine.wait_until_open()
            with Turn(f"claiming for {inbox.role}"):
                await self._claim(inbox, inbox.take())

    async def _claim(
        self, inbox: Inbox, hints: list[Hint], watch: Watch | None = None
    ) -> list[asyncio.Task[None]]:
        if self._is_draining:
            return []
        hinted = {hint.step: hint for hint in hints if hint.step}
        token = secrets.randbits(63)
        self._claiming.add(token)
        fault_point("before_claim")
        claims = await self._claim_under_lease(list(hinted), token, watch)
        fault_point("after_claim")
        # From here the lease covers these steps, so a slow one holds no partition back.
        inbox.subscription.finish(hint.message for hint in hints if hint.message)
        attempts = [Attempt(claim, self._store, self._errands, self._settings) for claim in claims]
        self._attempts |= {attempt.claim[:3]: attempt for attempt in attempts}
        self._claiming.remove(token)
        inbox.busy += len(claims)
        states = await self._cache.load(claims)
        tasks = []
        for attempt in attempts:
            claim = attempt.claim
            hint = hinted[claim.job_id, claim.seq]
            self._lease.claims["from_kafka" if hint.message else "from_postgres"] += 1
            tasks.append(self._spawn(self._carry(attempt, states[claim.job_id], hint, inbox)))
        return tasks

    async def _carry(
        self, attempt: Attempt, cached: Cached | Exception | None, hint: Hint, inbox: Inbox
    ) -> None:
        current_work.set((attempt.claim.job_id, attempt.claim.seq, attempt.claim.traceparent))
        span = start_transition(attempt.claim, hint.message, self._bus.topics)
        try:
            if isinstance(cached, Cached):
                outcome = await attempt.run(cached.state, span)
            else:
                outcome = failure_of(cached, attempt.claim) if cached else None
            report = report_of(attempt, outcome, self._lease.id, self._settings)
            committed = await self._commit(attempt, report)
            if committed:
                self._remember(attempt.claim, cached, outcome)
                self._announce(attempt.claim, report, committed, span)
            end_transition(span, attempt, report, is_fenced=committed is None)
            if report.alive and attempt.effect_began and outcome is None:
                self._spawn(self._report_late(attempt))
                return
        except Exception:  # the step is then found to be nobody's, and handed back
            log.exception("The step could not be carried")
        finally:
            inbox.free_slot()
        self._attempts.pop(attempt.claim[:3]).release()

    async def _commit(self, attempt: Attempt, report: Report) -> Committed | None:
        fault_point("before_commit")
        try:
            committed = await self._store.commit(report)
        except StatementError as error:
            refusal = Fail("commit_refused", f"The step's outcome could not be stored. {error}")
            vars(report).update(vars(report_of(attempt, refusal, self._lease.id, self._settings)))
            committed = await self._store.commit(report)
        fault_point("after_commit")
        return committed

    def _announce(self, claim: Claim, report: Report, committed: Committed, span: Span) -> None:
        cause = tracing.traceparent_of(span) or claim.traceparent

        def step(seq: int, role: str, is_sibling: bool = False) -> Announcement:
            return Announcement(claim.job_id, seq, role, claim.priority, cause, is_sibling)

        steps = [
            step(claim.seq + place, role, len(report.successors) > 1)
            for place, (_, _, role) in enumerate(report.successors, 1)
        ]
        if committed.joined:
            steps.append(step(claim.base + claim.width + 1, claim.role))
        elif report.outcome == "release":
            steps.append(step(claim.seq, claim.role))
        elif report.reason == "child":
            steps += [
                Announcement(
                    job.id, 0, self._programs[job.target].offer.entry_role, job.priority, cause
                )
                for job in report.new_jobs or ()
            ]
        if report.output or report.outcome in ("wait", "fail"):
            steps.append(step(claim.seq, KEEPER))  # there may be a result to publish
        self._bus.announce(steps)

    def _remember(self, claim: Claim, before: object, outcome: Outcome | None) -> None:
        if isinstance(outcome, Done) and outcome.state and isinstance(before, Cached):
            size = before.size + len(outcome.writes or b"")
            self._cache.keep(claim.job_id, Cached(outcome.state, claim.seq, size))
        elif isinstance(outcome, Done) and outcome.output:
            self._cache.forget(claim.job_id)

    async def _claim_under_lease(
        self, steps: list[tuple[str, int]], token: int, watch: Watch | None
    ) -> list[Claim]:
        while True:
            try:
                return await self._store.claim(steps, token, watch)
            except NoLeaseError:
                await asyncio.sleep(0.1)  # the next heartbeat renews it

    async def _report_late(self, attempt: Attempt) -> None:
        """Its result settles the job's `outcome_unknown`, unless a person has answered first."""
        outcome = await attempt.late_outcome()
        report = report_of(attempt, outcome, self._lease.id, self._settings, is_late=True)
        if committed := await self._commit(attempt, report):
            self._announce(attempt.claim, report, committed, INVALID_SPAN)
        self._attempts.pop(attempt.claim[:3]).release()

    async def _hand_back(self, holding: Holding) -> None:
        await self._store.commit(Report(*holding, "release"))

    def _spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)  # the loop itself holds it only weakly
        task.add_done_callback(self._tasks.discard)
        return task

    async def _look_in_postgres(self) -> None:
        """A ready row is its own outbox: this covers lost events, rescues and slow rebalances."""
        while True:
            await self._beat.wait()
            self._beat.clear()
            for inbox in self._inboxes:
                found = await self._store.find_overdue(
                    inbox.role, inbox.overdue_after, self._settings.concurrency
                )
                inbox.replace_overdue([step for step in found if step.is_prime_suspect is None])
                if found and found[-1].is_prime_suspect is not None and not self._is_draining:
                    claim = partial(self._claim, inbox, [Hint(found[-1][:2])])
                    await self._quarantine.run_apart(found[-1], claim)
                    self._beat.set()  # its neighbours are suspects too

    def _compare_holdings(self, began: float, holdings: list[Holding]) -> None:
        """Stops what was cancelled or rescued, and hands back what is ours only on paper."""
        held = set(holdings)
        for key, attempt in self._attempts.items():
            if attempt.claimed_at < began and key not in held:
                attempt.interrupt("lost")
        unclaimed = {
            holding
            for holding in holdings
            if holding not in self._attempts and holding.token not in self._claiming
        }
        for holding in unclaimed & self._unclaimed:  # once could be a commit in between
            self._spawn(self._hand_back(holding))
        self._unclaimed = unclaimed
        self._beat.set()

    async def drain(self, hurry: asyncio.Event) -> None:
        """Stop claiming, leave the groups, let steps finish for a while, and hand the rest back."""
        self._is_draining = True
        leaving = asyncio.gather(*(inbox.subscription.leave() for inbox in self._inboxes))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._settings.drain_seconds):
                while (self._claiming or self._attempts) and not hurry.is_set():
                    await asyncio.sleep(0.02)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_HAND_BACK_SECONDS):
                while self._claiming or any(inbox.busy for inbox in self._inboxes):
                    for attempt in self._attempts.values():
                        attempt.interrupt("hand_back")
                    await asyncio.sleep(0.02)
        await leaving
        await self._errands.close()

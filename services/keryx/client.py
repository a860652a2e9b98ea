"""Sending jobs, following them and steering them from Python."""

import asyncio
import base64
import json
import time
import uuid
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import Any, Self

from keryx.batching import Batcher
from keryx.composing import Composer
from keryx.contracts.encoding import dumps
from keryx.contracts.errors import NotFoundError, RefusedError
from keryx.contracts.events import Event
from keryx.contracts.messages import DeadLetter, Job, LetterKind, Result, Wait
from keryx.contracts.scores import Score
from keryx.contracts.views import Chunk, JobDetail, JobStatus, JobSummary
from keryx.sending import Sender
from keryx.settings import Settings
from keryx.store import jobs, reading, scores
from keryx.store.database import Database
from keryx.store.jobs import NoSuchJobError
from keryx.store.schema import migrate

_QUICKEST_POLL, _SLOWEST_POLL = 0.005, 0.2


class Client:
    """Use as `async with Client() as client`. Arguments left out come from the `KERYX_*` settings.

    Jobs go in through Kafka. Everything else is asked of Postgres, which holds the truth.
    """

    def __init__(
        self,
        *,
        kafka: str | None = None,
        database_url: str | None = None,
        namespace: str | None = None,
    ) -> None:
        self._settings = Settings.load(kafka=kafka, database_url=database_url, namespace=namespace)
        self._database = Database(self._settings)
        self._compose = Composer(self._settings)
        self._sender = Sender(self._settings, self._database)
        self._is_ready = False
        self._read_result = Batcher(self._read_results)

    async def __aenter__(self) -> Self:
        await self._ready()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._sender.close()
        await self._database.close()

    async def submit(self, objective: str | None = None, **fields: Any) -> str:
        """Send one job, with the fields of the job message. Returns its id, made up if need be."""
        return (await self.submit_many([{"objective": objective, **fields}]))[0]

    async def submit_many(self, messages: Iterable[Mapping[str, Any]]) -> list[str]:
        """Send jobs in order. None is sent if one is invalid, or reuses another job's id."""
        checked = [self._compose.job(message) for message in messages]
        await self._ready()
        await self._sender.send(checked)
        return [job.id for job, _ in checked]

    async def run(self, objective: str | None = None, **fields: Any) -> Result:
        """`submit`, then `wait`."""
        return await self.wait(await self.submit(objective, **fields))

    async def result(self, id: str) -> Result | None:
        """The job's whole result, however large; None unless it has ended or is waiting."""
        await self._ready()
        result = await self._read_result(id)
        if isinstance(result, Exception):
            raise result
        return result

    async def wait(self, id: str, timeout: float | None = None) -> Result:
        """Until the job ends or waits for a person. It need not have arrived yet."""
        began = time.monotonic()
        while (result := await self.result(id)) is None:
            waited = time.monotonic() - began
            if timeout is not None and waited >= timeout:
                raise TimeoutError(f"Job {id} did not end or wait within {timeout:g} s.")
            await asyncio.sleep(min(_SLOWEST_POLL, _QUICKEST_POLL + waited / 10))
        return result

    async def events(self, id: str, *, follow: bool = False) -> AsyncIterator[Event]:
        """The job's flight record. With `follow`, also what comes, until it ends or waits."""
        database = await self._ready_for(id)
        if not follow and not await reading.digests(database, [id]):
            raise NoSuchJobError(id)
        position = 0
        while True:
            is_over = await self.result(id) is not None or not follow
            lines, position = await reading.event_lines(database, id, position)
            for line in lines:
                yield Event.model_validate_json(line)
            if not lines:
                if is_over:
                    return
                await asyncio.sleep(0.05)

    async def stream(self, id: str, *, after: int = 0) -> AsyncIterator[Chunk]:
        """The chunks of a job that was sent with `stream=True`, until it ends or waits.

        To reconnect, give the `position` of the last chunk that you had as `after`.
        """
        database = await self._ready()
        while True:
            is_over = await self.result(id) is not None
            chunks = await reading.chunks(database, id, after)
            for chunk in chunks:
                yield chunk
                after = chunk.position
            if not chunks:
                if not after and await reading.streams(database, id) is False:
                    raise RefusedError(f'Job {id} was not sent with "stream": true.')
                if is_over:
                    return
                await asyncio.sleep(0.03)

    async def thread_state(
        self, thread: str, *, agent: str | None = None, graph: str | None = None
    ) -> dict[str, Any] | None:
        """As JSON, what the thread's last completed job left or it was seeded with; else None."""
        target = self._compose.thread_target(thread, agent, graph)
        state, seed = await reading.thread(await self._ready(), target, thread)
        if state is None:
            return seed  # type: ignore[no-any-return]
        from keryx.graph.codec import decode_plainly  # LangGraph is slow to import

        return json.loads(dumps(decode_plainly(state)[0]))  # type: ignore[no-any-return]

    async def seed_thread(
        self,
        thread: str,
        state: Mapping[str, Any],
        *,
        agent: str | None = None,
        graph: str | None = None,
    ) -> None:
        """Replace an idle thread's state. Its next job passes this through the reducers."""
        seed = self._compose.seed(state)
        target = self._compose.thread_target(thread, agent, graph)
        await jobs.reset_thread(await self._ready(), target, thread, seed)

    async def delete_thread(
        self, thread: str, *, agent: str | None = None, graph: str | None = None
    ) -> None:
        """Empty an idle thread. Its past jobs stay; `delete(id, with_thread=True)` takes those."""
        target = self._compose.thread_target(thread, agent, graph)
        await jobs.reset_thread(await self._ready(), target, thread, None)

    async def job(self, id: str) -> JobDetail:
        return await reading.job(await self._ready_for(id), id)

    async def jobs(self, *, status: JobStatus | None = None, limit: int = 50) -> list[JobSummary]:
        """The newest first."""
        return await reading.jobs(await self._ready(), status, limit)

    async def resume(
        self,
        id: str,
        value: Any,
        *,
        wait_id: str | None = None,
        by: str | None = None,
        note: str | None = None,
        force: bool = False,
    ) -> None:
        """Answer a wait. `wait_id` may be left out when the job has just one."""
        wait_id = wait_id or (await self._only_wait(id, None)).wait_id
        await self._decide("resume", id, by, note, wait_id=wait_id, value=value, force=force)

    async def approve(
        self, id: str, *, wait_id: str | None = None, by: str | None = None, note: str | None = None
    ) -> None:
        wait_id = wait_id or (await self._only_wait(id, ("approval", "guard"))).wait_id
        await self.resume(id, True, wait_id=wait_id, by=by, note=note)

    async def reject(
        self, id: str, *, wait_id: str | None = None, by: str | None = None, note: str | None = None
    ) -> None:
        """The tool does not run. The model is told so, with the note, and the job goes on."""
        wait_id = wait_id or (await self._only_wait(id, ("approval", "guard"))).wait_id
        await self.resume(id, False, wait_id=wait_id, by=by, note=note)

    async def cancel(self, id: str, *, by: str | None = None, note: str | None = None) -> bool:
        """False: no such job has arrived yet, and the cancel is kept for it."""
        return await self._decide("cancel", id, by, note) != "kept"

    async def retry(self, id: str, *, by: str | None = None, note: str | None = None) -> None:
        """Run a failed or cancelled job on from where it stopped."""
        await self._decide("retry", id, by, note)

    async def fork(
        self,
        id: str,
        at: int,
        *,
        update: Mapping[str, Any] | None = None,
        replace: Mapping[str, Any] | None = None,
        result: Any = ...,
        model: str | None = None,
        context: Mapping[str, Any] | None = None,
        allow: Iterable[str] = (),
        new_id: str | None = None,
    ) -> str:
        """Start a job that runs on from a step of that one, with edits. Returns its id.

        `update` goes through the state's reducers, and `replace` past them. With `result`, the
        step does not run. `allow` names tools and nodes whose effects may be repeated.
        """
        from keryx.rerun.starting import fork  # LangGraph is slow to import

        edits = {"update": update, "replace": replace, "result": [] if result is ... else [result]}
        changes = {"id": new_id, "model": model, "context": context}
        return await fork(await self._ready_for(id), self._settings, id, at, edits, allow, changes)

    async def replay(
        self,
        id: str,
        *,
        model: str | None = None,
        live_model: bool = True,
        context: Mapping[str, Any] | None = None,
        allow: Iterable[str] = (),
        new_id: str | None = None,
    ) -> str:
        """Start a job that runs that one again from its recorded model replies. Returns its id.

        With `model`, it has the recorded tool results instead. Only the tools and nodes in
        `allow` may have effects.
        """
        from keryx.rerun.starting import replay

        changes = {"id": new_id, "model": model, "context": context}
        database = await self._ready_for(id)
        return await replay(database, self._settings, id, live_model, allow, changes)

    async def delete(self, id: str, *, with_thread: bool = False, force: bool = False) -> None:
        """Remove an ended job and all that was derived from it. Its id stays taken.

        `with_thread` also removes its thread's state and other jobs. `force` does not wait for
        its result to be published.
        """
        database = await self._ready_for(id)
        patience = time.monotonic() + 2  # a keeper takes a moment over a job that has just ended
        while not force and time.monotonic() < patience and await reading.unpublished(database, id):
            await asyncio.sleep(0.1)
        await jobs.delete(database, id, with_thread=with_thread, force=force)

    async def score(self, id: str) -> Score | None:
        """None until the job has been scored, which comes after its result."""
        return await scores.of_job(await self._ready(), id)

    async def wait_for_score(self, id: str, timeout: float | None = None) -> Score:
        """Of a job that has ended, once none of its scoring is queued or running."""
        database = await self._ready()
        async with asyncio.timeout(timeout):
            while await scores.is_under_way(database, id):
                await asyncio.sleep(_SLOWEST_POLL / 4)
        if (score := await self.score(id)) is None:
            status = (await self.job(id)).status
            raise RefusedError(f"Job {id} is {status}, and is not scored or queued for scoring.")
        return score

    async def scores(
        self, *, agent: str | None = None, harvested: bool | None = None, limit: int = 50
    ) -> list[Score]:
        """The latest scored first."""
        return await scores.latest(await self._ready(), agent, harvested, limit)

    async def overrule(
        self, id: str, harvest: bool, *, by: str | None = None, note: str | None = None
    ) -> None:
        """Harvest a run or discard it, whatever its score. That settles its dead letter."""
        who = self._compose.decision("cancel", id, by, note)  # checked like any other decision
        await scores.overrule(await self._ready_for(id), id, harvest, who.by, who.note)

    async def request_scores(self, ids: Iterable[str]) -> None:
        """Queue scoring for finished agent jobs, whatever the sampling. None is, if one cannot be.

        A job keeps its present score until the new one is stored, and its overrule after that.
        """
        await scores.request(await self._ready(), [ids] if isinstance(ids, str) else list(ids))

    async def dead_letters(
        self, *, limit: int = 50, redriven: bool = False, kind: LetterKind | None = None
    ) -> list[DeadLetter]:
        """The newest first, without their payloads. `redriven` includes those dealt with.

        Low scores, which cannot be redriven, come only with `kind="low_score"`.
        """
        return await reading.letters(await self._ready(), limit, redriven, kind)

    async def dead_letter(self, letter_id: int) -> DeadLetter:
        letter = await reading.letter(await self._ready(), letter_id)
        if letter is None:
            raise NotFoundError(f"There is no dead letter {letter_id}.")
        return letter

    async def redrive(self, letter_id: int, corrected: bytes | None = None) -> None:
        """Retry a failed job, or send a rejected message again, as it was or corrected."""
        letter = await self.dead_letter(letter_id)
        if letter.kind == "low_score":
            raise RefusedError(
                f"Dead letter {letter_id} is a low score, which cannot be redriven: job "
                f"{letter.id} completed. Settle it with `keryx scores harvest` or `discard`."
            )
        if letter.redriven_at:
            raise RefusedError(f"Dead letter {letter_id} was already redriven.")
        if letter.kind == "failed_job" and letter.id:
            if corrected is not None:
                raise RefusedError(f"Job {letter.id} was accepted, so it cannot be changed.")
            return await self.retry(letter.id)
        payload = base64.b64decode(letter.payload_base64 or "") if corrected is None else corrected
        message = self._compose.parse(payload)  # what would only be rejected again is not sent
        if not isinstance(message, Job):
            await jobs.decide(self._database, message, str(uuid.uuid4()))
        else:
            await self._sender.send_again(message, payload.decode("utf-8-sig"), letter.id)
        return await jobs.mark_redriven(self._database, letter_id)

    async def _ready(self) -> Database:
        if not self._is_ready:
            await migrate(self._database)
            self._is_ready = True
        return self._database

    async def _ready_for(self, id: str) -> Database:
        await self._sender.await_arrival(id)
        return await self._ready()

    async def _read_results(self, ids: Sequence[str]) -> list[Result | NoSuchJobError | None]:
        found = await reading.results(self._database, ids)
        return [found.get(id) for id in ids]

    async def _only_wait(self, id: str, reasons: Sequence[str] | None) -> Wait:
        database = await self._ready_for(id)
        waits = await reading.open_waits(database, id)
        fitting = [wait for wait in waits if reasons is None or wait.reason in reasons]
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            ids = ", ".join(wait.wait_id for wait in fitting)
            raise RefusedError(f"Job {id} has {len(fitting)} open waits. Name one: {ids}.")
        if waits:
            raise RefusedError(f"Job {id} waits on {waits[0].reason}. Answer that with resume.")
        raise RefusedError(f"Job {id} is not waiting: it is {(await self.job(id)).status}.")

    async def _decide(
        self, type: str, id: str, by: str | None, note: str | None, **fields: Any
    ) -> str:
        decision = self._compose.decision(type, id, by, note, **fields)
        # A cancel is kept for a job that has not arrived, and should get there first if it can.
        database = await (self._ready() if type == "cancel" else self._ready_for(id))
        return await jobs.decide(database, decision, str(uuid.uuid4()))

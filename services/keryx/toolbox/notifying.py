"""`notify_tool` for a model, and `notify_once` for an author's own tools."""

import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from keryx.contracts.encoding import whole_characters
from keryx.runtime import RunningStep, WaitSignal, current_step, running_step
from keryx.toolbox.chats import Chat, Kind, first_part
from keryx.toolbox.marks import Mark, Value
from keryx.toolbox.options import Seconds, Secret, checked, revealed
from keryx.toolbox.webhook import MaybeDeliveredError, NotDeliveredError, Webhook
from keryx.tools.definition import AnyTool, Tool, UnknownOutcomeError
from keryx.tools.errors import ToolError

_PATIENCE = 120
_SENT = {"state": "sent"}


@checked
def notify_tool(
    url: Secret,
    *,
    kind: Kind | None = None,
    max_wait: Seconds = _PATIENCE,
    name: str = "notify_user",
) -> AnyTool:
    """A tool that posts a message to a webhook, with mentions switched off.

    Args:
        url: The webhook's URL, or a function that gives it.
        kind: `discord`, `slack` or `plain`. By default it follows from the URL's host.
        max_wait: Seconds for which a message may wait for a rate limit.
    """
    if isinstance(url, str):
        Webhook(revealed(url), kind, max_wait)

    async def notify_user(message: str) -> str:
        """Send a message to your owner. Put all that you have to say in one, and send it once.

        Args:
            message: The text, short and complete.
        """
        webhook, step = Webhook(revealed(url), kind, max_wait), running_step.get(None)
        call = step.idempotency_key if step else uuid.uuid4()
        parts = _parts(message, webhook.chat)
        for number, part in enumerate(parts):
            try:
                await webhook.send(
                    part, str(uuid.uuid5(uuid.NAMESPACE_OID, f"{call}{number}{part}"))
                )
            except NotDeliveredError as error:
                lost = f"The part from {part[:60]!r} on" if number else "The message"
                advice = "Do not send it again now. Put it in your answer."
                raise ToolError(f"{lost} was not sent: {error}. {advice}") from None
            except MaybeDeliveredError as error:
                raise UnknownOutcomeError(f"The message may have arrived, but {error}.") from None
        return "Sent. Do not send it again."

    return Tool(notify_user, name=name)


@checked
async def notify_once(
    url: Secret,
    messages: Mapping[str, str],
    *,
    kind: Kind | None = None,
    max_wait: Seconds = _PATIENCE,
) -> list[str]:
    """Post each message, unless any job has posted one under its key. For an idempotent tool.

    Returns the keys that are known to have arrived, now or before. A message that may or may not
    have arrived makes the job wait with `outcome_unknown`. One that is too long is cut.
    """
    webhook, step = Webhook(revealed(url), kind, max_wait), current_step()
    if blank := [key for key, message in messages.items() if not message.strip()]:
        raise ToolError(f"The message for {blank[0]!r} is empty, so none was sent.")
    arrived: list[str] = []
    doubts: list[WaitSignal] = []
    for key, message in messages.items():
        notice = _Notice(step, key, first_part(whole_characters(message).strip(), webhook.chat))
        try:
            if await notice.deliver(webhook):
                arrived.append(key)
        except WaitSignal as doubt:  # it holds up none of the others
            doubts.append(doubt)
        except MaybeDeliveredError as error:  # the others would fare no better
            step.detail["why_unknown"] = str(error)
            raise notice.doubt(notice.claim) from None
        except NotDeliveredError as error:
            if doubts:
                break
            sent = f"Only {len(arrived)} of {len(messages)} messages have been sent"
            raise ToolError(f"{sent}: {error}. Say so in your answer.") from None
    if doubts:
        raise doubts[0]
    return arrived


class _TakenError(Exception):
    pass


class _Notice:
    """Its mark is claimed for each request, and then says that it was sent, or is cleared."""

    def __init__(self, step: RunningStep, key: str, text: str) -> None:
        self._step, self._key, self._text = step, key, text
        self._mark = Mark("notices", step.job.memory_namespace, key)
        self.claim = {"job": step.job.id, "step": step.idempotency_key, "id": uuid.uuid4().hex}

    async def deliver(self, webhook: Webhook) -> bool:
        """False if another step is sending it, or is asking what became of it."""
        held, job_is_open = await self._mark.get()
        if held == _SENT:
            return True
        self._step.begin_repeatable_effect()
        if held:
            if job_is_open and held["step"] != self.claim["step"]:
                return False
            answers = [answer for answer in self._step.answers if answer.key == held["id"]]
            if not answers:
                raise self.doubt(held)
            if answers[-1].value["action"] == "done":
                await self._mark.set(_SENT)
                return True
            await self._mark.clear(held)
        try:
            await webhook.send(self._text, self._mark.key, self._claimed)
        except _TakenError:
            return False
        return True

    def doubt(self, claim: Value) -> WaitSignal:
        call = {"tool": "notify_once", "arguments": {"key": self._key, "message": self._text}}
        return WaitSignal("outcome_unknown", call, claim["id"])

    @asynccontextmanager
    async def _claimed(self) -> AsyncIterator[None]:
        if await self._mark.claim(self.claim) != self.claim:
            raise _TakenError
        try:
            yield
        except NotDeliveredError:
            await self._mark.clear(self.claim)
            raise
        await self._mark.set(_SENT)


def _parts(message: str, chat: Chat) -> list[str]:
    rest, parts = whole_characters(message).strip(), list[str]()
    if not rest:
        raise ToolError("The message is empty. Write what your owner should know.")
    while rest and len(parts) < chat.most_parts:
        parts.append(first_part(rest, chat))
        rest = rest[len(parts[-1]) :].lstrip()
    if rest:
        most = len(message) - len(rest)
        raise ToolError(
            f"The message is too long, and was not sent. Keep it under {most:,} characters."
        )
    return parts

"""One model call: check the budget, ask the guard, send, record, charge."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from opentelemetry.trace import Span, SpanKind, get_current_span

from keryx.contracts.encoding import dumps
from keryx.enforcement import guard_of
from keryx.enforcement.exchanges import Exchange, question_of
from keryx.enforcement.ledger import Entry, unpriced
from keryx.guard import reasoning as tags
from keryx.models import hermes, tracing, truncation
from keryx.models.context import chosen_model
from keryx.models.replies import Completion, Message, Reply, Usage
from keryx.models.requests import Request
from keryx.models.sending import complete, max_wait
from keryx.models.server import ModelServer, server_for
from keryx.redaction import redact
from keryx.runtime import DeferSignal, RunningStep, StepError, current_step
from keryx.spans import annotate, span
from keryx.tracing import traceparent_of


async def call_model(
    messages: Sequence[Message],
    *,
    purpose: str,
    model: str | None = None,
    tools: Sequence[dict[str, Any]] = (),
    schema: dict[str, Any] | None = None,
    temperature: float = 0,
    escalation: str | None = None,
    reasoning: Mapping[str, str] | None = None,
) -> Reply:
    """Ask the model once, for the running step. Raises StepError or a StepSignal.

    `messages` and `tools` are as in the OpenAI API. `schema` is a JSON Schema with a title.
    `escalation` says why this is the outer model. With `reasoning`, the reply's tagged parts are
    taken out of it and recorded; any fields in it, such as `objective`, go on the request's event.
    """
    step = current_step()
    step.check_budget()
    settings = step.settings
    model = await chosen_model(step, model)
    entry = Entry(step, model, purpose, escalation)

    async def admitted() -> Request:
        guard = guard_of(step)
        await guard.admit("llm_request", entry.request | dict(reasoning or {}))
        sent = messages
        if warning := guard.warning(purpose):
            sent = [*messages, {"role": "user", "content": hermes.defuse(warning)}]
        return Request(model, sent, tools, schema, temperature, settings.model_max_tokens)

    request = None
    if step.rerun and step.rerun.is_replay:
        request = await admitted()
        if recorded := step.rerun.reply_to(partial(_question, request)):
            completion = Completion.model_validate({"choices": [recorded.choice]})
            reply, fields = _read(step, request, completion, reasoning is not None)
            entry.replayed(recorded, **fields)
            return reply
    server = server_for(settings)
    needs_price = step.usd_left is not None and model not in (settings.model_prices or ())
    if needs_price and not (await server.listed(model)).get("usd_per_million"):
        raise unpriced(model)
    async with server.slot:
        request = request or await admitted()
        attributes = tracing.request_attributes(request, server.address, purpose)
        with span(f"chat {model}", attributes, SpanKind.CLIENT) as current:
            if escalation and not settings.trace_content:
                escalation = escalation.partition(":")[0]  # its details may quote a reply
            annotate(current, {"keryx.tier": entry.tier, "keryx.escalation": escalation})
            return await _recorded(entry, server, request, current, reasoning is not None)


async def _recorded(
    entry: Entry, server: ModelServer, request: Request, current: Span, has_tags: bool
) -> Reply:
    step = entry.step
    traced = step.settings.trace_content and current.is_recording()
    if traced:
        annotate(current, tracing.input_attributes(request))
    entry.start()
    try:
        headers = _headers(step, request, entry.purpose or "")
        body, completion = await complete(server, request, headers)
    except StepError as error:
        entry.failed(error.code, str(error))
        raise
    except DeferSignal as signal:
        entry.put_off(signal.why)
        raise

    usage = completion.usage or Usage()
    if await truncation.overran(server, request.model, usage):
        completion.choices[0].finish_reason = "length"
    reply, fields = _read(step, request, completion, has_tags)
    usd = entry.answered(
        usage.model_dump(),
        lambda: (len(dumps([request.messages, request.tools])), len(dumps(reply))),
        Exchange(
            _question(request),
            body["messages"],
            body.get("tools", ()),
            completion.choices[0].model_dump(exclude_none=True),
        ),
        **fields,
    )
    annotate(current, tracing.response_attributes(completion, reply, with_content=traced))
    annotate(current, {"keryx.usd": usd})
    await truncation.check(server, body, _headers(step, request, "probe"), usage, entry.escalation)
    return reply


def _read(
    step: RunningStep, request: Request, completion: Completion, has_tags: bool
) -> tuple[Reply, dict[str, Any]]:
    """The reply, and the fields of its event."""
    reply = completion.reply()
    parts: dict[str, str] = {}
    if has_tags:
        parts, answer = tags.parse(reply.text)
        reply = replace(reply, text=answer)
    if request.tools and not reply.calls and step.settings.model_tools != "native":
        reply = hermes.parse(reply, request.names.known)
    content = redact(completion.choices[0].message.text)
    fields = {"content": content, "finish_reason": reply.finish_reason, "reasoning": parts or None}
    return request.names.restored_in(reply), fields


def _question(request: Request, swaps: Mapping[str, str] | None = None) -> str:
    return question_of(request.messages, request.tools, request.schema, swaps=swaps)


def _headers(step: RunningStep, request: Request, purpose: str) -> dict[str, str]:
    """What the gateway needs to know of the call. Other servers ignore them."""
    replies = (event for event in step.events if event["type"] == "llm_response")
    has_had_a_turn = any(r["model"] == request.model and not r.get("cache") for r in replies)
    headers = {
        "X-Keryx-Purpose": purpose,
        "X-Keryx-Priority": step.job.priority,
        **max_wait(has_had_a_turn),
    }
    if traceparent := traceparent_of(get_current_span()):
        headers["traceparent"] = traceparent
    if step.deferred_seconds:
        headers["X-Keryx-Waited"] = f"{step.deferred_seconds:.3f}"
    usd = step.usd_to_spend
    if usd is not None and request.model not in (step.settings.model_prices or ()):
        headers["X-Keryx-Budget-Usd"] = f"{usd:.12f}"
    if request.temperature or step.attempt > 1:  # it is asked again because an answer was bad
        headers["Cache-Control"] = "no-cache"
    return headers

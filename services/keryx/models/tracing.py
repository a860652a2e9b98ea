"""A model call's span attributes, by OpenTelemetry's conventions for generative AI."""

from typing import Any
from urllib.parse import SplitResult

from keryx.models.replies import Completion, Message, Reply, Usage
from keryx.models.requests import Request


def request_attributes(request: Request, address: SplitResult, purpose: str) -> dict[str, Any]:
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",  # names the API that is spoken, whoever serves it
        "gen_ai.request.model": request.model,
        "gen_ai.request.temperature": float(request.temperature),
        "gen_ai.request.max_tokens": request.max_tokens,
        "gen_ai.output.type": "json" if request.schema else "text",
        "server.address": address.hostname,
        "server.port": address.port or (443 if address.scheme == "https" else 80),
        "keryx.purpose": purpose,
    }


def input_attributes(request: Request) -> dict[str, Any]:
    messages = [{"role": message["role"], "parts": _parts(message)} for message in request.messages]
    return {
        "gen_ai.input.messages": messages,
        "gen_ai.tool.definitions": list(request.tools) or None,
    }


def response_attributes(completion: Completion, reply: Reply, with_content: bool) -> dict[str, Any]:
    usage = completion.usage or Usage()
    attributes = {
        "gen_ai.response.id": completion.id,
        "gen_ai.response.model": completion.model,
        "gen_ai.response.finish_reasons": (reply.finish_reason,) if reply.finish_reason else None,
        "gen_ai.usage.input_tokens": usage.prompt_tokens,
        "gen_ai.usage.output_tokens": usage.completion_tokens,
    }
    if with_content:
        parts = _text(reply.text) + [_call(c.id, c.name, c.arguments) for c in reply.calls]
        attributes["gen_ai.output.messages"] = [
            {"role": "assistant", "parts": parts, "finish_reason": reply.finish_reason}
        ]
    return attributes


def _parts(message: Message) -> list[dict[str, Any]]:
    if message["role"] == "tool":
        id = message["tool_call_id"]
        return [{"type": "tool_call_response", "id": id, "response": message["content"]}]
    return _text(message.get("content")) + [
        _call(call["id"], call["function"]["name"], call["function"]["arguments"])
        for call in message.get("tool_calls", ())
    ]


def _text(content: str | None) -> list[dict[str, Any]]:
    return [{"type": "text", "content": content}] if content else []


def _call(id: str | None, name: str, arguments: Any) -> dict[str, Any]:
    return {"type": "tool_call", "id": id, "name": name, "arguments": arguments}

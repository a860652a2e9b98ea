"""A real HTTP server on loopback that speaks the OpenAI API and says what it is told to."""

import json
import re
import socket
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler
from itertools import count
from socketserver import ThreadingTCPServer
from typing import Any, Self

from keryx.testing.scripts import Reply, Request, call, http_error

Script = Callable[[Request], Reply | str]


class ScriptedModel:
    """Answers from `script`, which may be called from many threads at once, or from the lists.

    Each list is used in order. A request that finds its list spent gets a 400, as does one for
    which the script raises; the script's first exception is raised again on leaving the block.
    With a `context`, it lists that length and refuses a longer prompt, as vLLM does.
    """

    def __init__(
        self,
        script: Script | None = None,
        *,
        plans: Iterable[Reply | str] = (),
        actions: Iterable[Reply | str] = (),
        verdicts: Iterable[Reply | str] = (),
        grades: Iterable[Reply | str] = (),
        models: Sequence[str] = ("scripted",),
        context: int | None = None,
    ) -> None:
        self.requests: list[Request] = []
        self._script = script or self._next_listed
        self._lists = {"plan": iter(plans), "action": iter(actions), "verdict": iter(verdicts)}
        self._lists |= {"output": self._lists["action"], "score": iter(grades)}
        self._models = models
        self._context = context
        self._lock = threading.Lock()
        self._ids = count(1)
        self._users = 0
        self._errors: list[Exception] = []

    def __enter__(self) -> Self:
        self._users += 1
        if self._users > 1:  # the fixture enters one that its test may have entered already
            return self
        self._server = _Server(self)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *failure: object) -> None:
        self._users -= 1
        if self._users:
            return
        self._server.stop()
        if self._errors:
            raise self._errors[0]

    @property
    def url(self) -> str:
        """The value for `KERYX_MODEL_URL`."""
        return f"http://127.0.0.1:{self._server.server_address[1]}/v1"

    def _next_listed(self, request: Request) -> Reply | str:
        spent = http_error(400, f"The script has no {request.purpose} left.")
        with self._lock:
            return next(self._lists.get(request.purpose, iter(())), spent)

    def _answer(self, request: Request) -> Reply:
        if request.purpose == "probe":  # keryx is checking the server, which no script expects
            offered = re.search(r'"function": {"name": "([^"]+)"', _all_it_reads(request))
            return call(offered[1]) if offered else Reply("Yes.")
        self.requests.append(request)
        if self._context and _tokens_in(request) > self._context:
            return http_error(
                400, f"This model's maximum context length is {self._context} tokens."
            )
        try:
            reply = self._script(request)
            if not isinstance(reply, Reply | str):
                raise TypeError(f"A script must return a Reply or a string, not {reply!r}.")
        except Exception as error:
            self._errors.append(error)
            return http_error(400, f"The script raised {type(error).__name__}.")
        return Reply(reply) if isinstance(reply, str) else reply

    def _completion(self, request: Request, reply: Reply) -> dict[str, Any]:
        message: dict[str, Any] = {"role": "assistant", "content": reply.text}
        calls = [(name, a if isinstance(a, str) else json.dumps(a)) for name, a in reply.calls]
        if "tools" not in request.body and "<tools>" in request.text:
            message["content"] += "".join(
                f'<tool_call>\n{{"name": {json.dumps(name)}, "arguments": {given}}}\n</tool_call>'
                for name, given in calls
            )
        elif calls:
            message["content"] = reply.text or None
            message["tool_calls"] = [
                {
                    "id": f"call_{next(self._ids)}" if reply.call_id is None else reply.call_id,
                    "type": "function",
                    "function": {"name": name, "arguments": arguments},
                }
                for name, arguments in calls
            ]
        finish_reason = reply.finish_reason or ("tool_calls" if "tool_calls" in message else "stop")
        read, written = _tokens_in(request), len(json.dumps(message)) // 4
        return {
            "id": f"chatcmpl-{next(self._ids)}",
            "object": "chat.completion",
            "created": 0,
            "model": request.body.get("model"),
            "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
            "usage": {
                "prompt_tokens": read,
                "completion_tokens": written,
                "total_tokens": read + written,
            },
        }


def _tokens_in(request: Request) -> int:
    return len(request.text) // 4 + 1


def _all_it_reads(request: Request) -> str:
    return json.dumps(request.body.get("tools")) + request.text


class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024  # many workers connect at once

    def __init__(self, model: ScriptedModel) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.model = model
        self.stopping = threading.Event()
        self.connections: set[socket.socket] = set()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.stopping.set()


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        with suppress(OSError):  # tests kill their clients
            super().handle()
        self.server.connections.discard(self.connection)

    def do_GET(self) -> None:
        if self.path != "/v1/models":
            return self._send(http_error(404, "Not found."))
        model = self.server.model
        length = {"max_model_len": model._context} if model._context else {}
        models = [{"id": name, "object": "model", **length} for name in model._models]
        return self._send(Reply(), {"object": "list", "data": models})

    def do_POST(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        sent = self.rfile.read(length)
        if len(sent) < length:
            raise ConnectionError
        if self.path != "/v1/chat/completions":
            return self._send(http_error(404, "Not found."))
        request = Request(json.loads(sent), {k.lower(): v for k, v in self.headers.items()})
        reply = self.server.model._answer(request)
        self.server.stopping.wait(reply.delay)
        completion = self.server.model._completion(request, reply)
        if request.body.get("stream") and reply.status == 200 and reply.body is None:
            return self._send(replace(reply, body=_as_events(completion)), kind="text/event-stream")
        return self._send(reply, completion)

    def _send(self, reply: Reply, content: Any = None, kind: str = "application/json") -> None:
        if reply.status >= 400:
            content = {"error": {"message": reply.text}}
        body = (json.dumps(content) if reply.body is None else reply.body).encode()
        self.send_response(reply.status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        if reply.retry_after is not None:
            self.send_header("Retry-After", f"{reply.retry_after:g}")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Keeps the tests' output clean."""


def _as_events(completion: dict[str, Any]) -> str:
    """A streamed reply, a word at a time."""
    [choice] = completion["choices"]
    message = choice["message"]
    deltas: list[dict[str, Any]] = [{"role": "assistant", "content": ""}]
    deltas += [{"content": word} for word in re.findall(r"\S+\s*|\s+", message["content"] or "")]
    deltas += [
        {"tool_calls": [c | {"index": n}]} for n, c in enumerate(message.get("tool_calls", ()))
    ]
    head = {key: completion[key] for key in ("id", "created", "model")}
    head["object"] = "chat.completion.chunk"
    chunks = [head | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    last = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
    chunks.append(head | {"choices": [last], "usage": completion["usage"]})
    return "".join(f"data: {event}\n\n" for event in (*map(json.dumps, chunks), "[DONE]"))

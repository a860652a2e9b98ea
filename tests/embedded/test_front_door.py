import asyncio
import json

import httpx
import pytest

from keryx.contracts.errors import KeryxError
from keryx.embedded import attach, prepare_model
from keryx.embedded.model.source import ModelSource
from keryx.learning.judge import is_embedded
from tests.embedded.support import alive, listening_hosts, running, stack_processes, wait_until
from tests.tools.steps import in_step

LLAMA = "embedded.model.llama"


@pytest.fixture
def small_model(home, monkeypatch):
    monkeypatch.setenv("KERYX_EMBEDDED_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
    monkeypatch.setenv("KERYX_EMBEDDED_THREADS", "1")
    try:
        prepare_model()
    except KeryxError as error:
        if "KERYX_MODEL_URL" not in str(error):  # Only the hub's failures give that advice.
            raise
        pytest.skip(str(error))


def call(variables, path, body=None, key=None):
    return httpx.request(
        "POST" if body else "GET",
        variables["KERYX_MODEL_URL"] + path,
        headers={"Authorization": f"Bearer {key or variables['KERYX_MODEL_KEY']}"},
        json=body,
        timeout=120,
        trust_env=False,
    )


def chat(variables, system="Be brief.", key=None, **options):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": "Hello"}]
    body = {"messages": messages, "max_tokens": 3, "temperature": 0, **options}
    return call(variables, "/chat/completions", body, key)


def final_reply(variables):
    return wait_until(lambda: (reply := chat(variables)).status_code != 503 and reply)


def test_a_stranger_and_a_listing_set_off_no_download(home, hub):
    with attach(home) as stack:
        refused = chat(stack.variables, "large " * 200_000, key="wrong")
        assert (refused.status_code, refused.json()["error"]["code"]) == (401, "invalid_api_key")
        assert [each["id"] for each in call(stack.variables, "/models").json()["data"]] == ["tiny"]
        server = {f"model_{n}": stack.variables[f"KERYX_MODEL_{n.upper()}"] for n in ("url", "key")}
        with in_step(server):  # scoring knows it, under any name
            assert [asyncio.run(is_embedded(name)) for name in ("tiny", "other")] == [True, True]
        assert not stack.model_wanted()
    assert hub.requests == []


def test_callers_are_told_to_come_back_during_the_download(home, hub):
    hub.may_send_weights.clear()
    with attach(home) as stack:
        reply = chat(stack.variables)
        assert (reply.status_code, reply.headers["Retry-After"]) == (503, "2")
        assert reply.json()["error"]["code"] == "model_loading"
        assert stack.model_wanted()
        hub.may_send_weights.set()
        wait_until(lambda: not stack.model_wanted())
        assert ModelSource.configured().is_ready

        # The tiny model converts, but lacks most of a network.
        reply = chat(stack.variables)
        assert reply.status_code == 424
        assert reply.json()["error"]["message"].endswith(f"See {home / 'logs' / 'model.log'}.")
        stack.check()


def test_leaving_ends_a_download(home, hub):
    hub.may_send_weights.clear()
    with attach(home) as stack:
        assert chat(stack.variables).status_code == 503
        fetcher = running(stack_processes(home), "embedded.model.prepare")
    assert not alive([fetcher])


def test_a_failed_download_is_a_final_error_in_one_line(home, hub):
    hub.files.clear()
    with attach(home) as stack:
        reply = final_reply(stack.variables)
    error = reply.json()["error"]
    assert (reply.status_code, error["code"]) == (424, "model_unavailable")
    assert "answered 404 for config.json" in error["message"]
    assert "\n" not in error["message"]


def test_the_model_loads_on_first_use_streams_and_caches_several_prompts(home, small_model):
    planner, judge = "You plan the work. " * 8, "Judge what was done. " * 8
    with attach(home) as stack:
        assert len(listening_hosts(stack_processes(home))) == 3
        first = chat(stack.variables, planner).json()
        assert first["choices"][0]["message"]["content"]
        assert first["model"] == stack.variables["KERYX_MODEL"]
        assert listening_hosts(stack_processes(home)) == ["127.0.0.1"] * 4

        streamed = chat(stack.variables, judge, stream=True)
        assert streamed.text.rstrip().endswith("data: [DONE]")
        usage = chat(stack.variables, planner).json()["usage"]
        assert usage["prompt_tokens_details"]["cached_tokens"] >= usage["prompt_tokens"] - 1

        llama = running(stack_processes(home), LLAMA)
        [own] = [each.laddr for each in llama.net_connections() if each.status == "LISTEN"]
        direct = stack.variables | {"KERYX_MODEL_URL": f"http://{own.ip}:{own.port}/v1"}
        assert chat(direct, key="wrong").status_code == 401
        assert stack.variables["KERYX_MODEL_KEY"][-8:] not in (home / "logs/model.log").read_text()
    assert not alive([llama])


def test_a_killed_model_comes_back_but_not_after_its_command_is_killed(home, small_model, command):
    attached = command(home)
    variables = json.loads(attached.stdout.readline())
    assert chat(variables).status_code == 200
    llama = running(stack_processes(home, attached.pid), LLAMA)
    llama.kill()
    wait_until(lambda: not alive([llama]))
    assert chat(variables).status_code == 200
    processes = stack_processes(home, attached.pid)
    attached.kill()
    wait_until(lambda: not alive(processes))

import asyncio
import shutil

import numpy as np
import psutil
import pytest

from keryx.contracts.errors import UsageError
from keryx.embedded import attach
from keryx.embedded.model.source import ModelSource
from keryx.models.server import ModelServer
from keryx.settings import Settings
from tests.embedded import tiny
from tests.embedded.door import chat, door, load
from tests.embedded.support import alive, wait_until
from tests.embedded.test_front_door import chat as chat_with_stack


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny.as_gguf(tiny.save_model(tmp_path_factory.mktemp("models") / "tiny"))


@pytest.fixture
def adapter(tmp_path):
    return tiny.save_adapter(tmp_path / "my adapter", tiny.lora(1))


async def odds(client, model):
    """The log-probability of each token as the next."""
    body = {"model": model, "prompt": "A prompt of some length.", "max_tokens": 1, "logprobs": 259}
    body["grammar"] = 'root ::= "a"'  # half a character would come with no figures
    reply = (await client.post("/completions", json=body)).json()
    [first] = reply["choices"][0]["logprobs"]["content"]
    return np.array([t["logprob"] for t in sorted(first["top_logprobs"], key=lambda t: t["id"])])


async def unload(client, name):
    return await client.post("/unload_lora_adapter", json={"lora_name": name})


async def names(client):
    return [entry["id"] for entry in (await client.get("/models")).json()["data"]]


def serving(name):
    children = alive(psutil.Process().children())
    return [child for child in children if name in child.cmdline()]


async def test_an_adapter_answers_as_its_merged_weights_do_and_only_to_its_name(
    home, base, adapter, tmp_path
):
    merged = tiny.as_gguf(tiny.save_model(tmp_path / "merged", merging=tiny.lora(1)))
    async with door(tmp_path / "other home", merged) as client:
        expected = await odds(client, "merged")
    async with door(home, base) as client:
        plain = await odds(client, "tiny")
        reply = await load(client, "tuned", adapter)
        assert reply.text == "Success: LoRA adapter 'tuned' added successfully."
        assert np.abs(await odds(client, "tuned") - expected).mean() < 0.1
        assert np.abs(plain - expected).mean() > 1
        for name in ("tiny", "gpt-4o"):
            assert np.abs(await odds(client, name) - plain).mean() < 0.05
        assert (await chat(client, "tuned")).json()["model"] == "tuned"


async def test_adapters_are_listed_and_outlast_a_restart_and_their_folder(home, base, adapter):
    async with door(home, base) as client:
        for name in ("kept", "dropped"):
            assert (await load(client, name, adapter)).status_code == 200
        assert (await unload(client, "dropped")).status_code == 200
    shutil.rmtree(adapter)
    async with door(home, base) as client:
        _, kept = (await client.get("/models")).json()["data"]
        assert (kept["id"], kept["parent"], kept["root"]) == ("kept", "tiny", str(adapter))
        assert (await chat(client, "kept")).json()["model"] == "kept"
        assert (await chat(client, "dropped")).status_code == 404
        url = str(client.base_url).rstrip("/")
        server = ModelServer(url, Settings(model_url=url, model_key="key"))
        assert await server.only_model() == "tiny"
    assert len(list(home.rglob("*.gguf"))) == 1


async def test_a_call_in_flight_outlasts_its_adapter(home, base, adapter):
    async with door(home, base) as client:
        await load(client, "tuned", adapter)
        await chat(client, "tuned")
        [server] = serving("tuned")
        [address] = [each.laddr for each in server.net_connections() if each.status == "LISTEN"]

        def is_called():
            return any(each.raddr == address for each in psutil.Process().net_connections())

        await asyncio.to_thread(wait_until, lambda: not is_called())
        server.suspend()
        call = asyncio.create_task(chat(client, "tuned", stream=True))
        await asyncio.to_thread(wait_until, is_called)
        assert (await unload(client, "tuned")).status_code == 200
        assert (await chat(client, "tuned")).status_code == 404
        server.resume()
        assert (await call).text.rstrip().endswith("data: [DONE]")
        await asyncio.to_thread(wait_until, lambda: not alive([server]))


async def test_only_the_last_two_adapters_keep_a_server(home, base, adapter):
    async with door(home, base) as client:
        for name in ("first", "second", "third"):
            await load(client, name, adapter)
            assert (await chat(client, name)).status_code == 200
        assert [len(serving(name)) for name in ("first", "second", "third")] == [0, 1, 1]


async def test_what_cannot_be_loaded_is_refused_with_vllms_statuses(home, base, adapter, tmp_path):
    def saved(name, pairs=None, **config):
        return tiny.save_adapter(tmp_path / name, pairs or tiny.lora(1), **config)

    [first, *_] = tiny.LINEAR
    cut = saved("cut") / "adapter_model.safetensors"
    cut.write_bytes(cut.read_bytes()[:-9])
    diverged = {first: tuple(matrix * np.nan for matrix in tiny.lora(1)[first])}
    wider = saved("wider", tiny.lora(1, {first: (256, 256)}), base_model_name_or_path="big/one")
    refusals = [
        ("tuned", adapter, 400, "has already been loaded"),
        ("tiny", adapter, 400, "that of the embedded model"),
        ("", adapter, 400, "'lora_name' and 'lora_path'"),
        ("two\nlines", adapter, 400, "letters, digits"),
        ("new", tmp_path / "missing", 404, "No adapter found"),
        ("new", "a\0b", 400, "cannot be read"),
        ("new", wider, 400, "is for another model, big/one"),
        ("new", cut.parent, 400, "is damaged"),
        ("new", saved("diverged", diverged), 400, "NaN"),
        ("new", saved("dora", use_dora=True), 400, "use_dora"),
        ("new", saved("rankless", r=None), 400, "not a LoRA's configuration"),
    ]
    async with door(home, base) as client:
        await load(client, "tuned", adapter)
        for name, folder, status, words in refusals:
            reply = await load(client, name, folder)
            assert (reply.status_code, words in reply.text) == (status, True), reply.text
        assert (await unload(client, "new")).status_code == 404
        assert (await client.post("/load_lora_adapter", content=b"[")).status_code == 400
        assert (await load(client, "tuned", adapter, load_inplace=True)).status_code == 200
        assert await names(client) == ["tiny", "tuned"]
        client.headers["Authorization"] = "Bearer wrong"
        assert (await load(client, "new", adapter)).status_code == 401
    assert len(list(home.rglob("*.gguf"))) == 1


def test_an_adapter_on_trial_is_the_stacks_model(home, base, adapter, monkeypatch):
    monkeypatch.setenv("KERYX_EMBEDDED_MODEL", str(base))
    monkeypatch.setenv("KERYX_EMBEDDED_THREADS", "1")
    monkeypatch.setenv("KERYX_EMBEDDED_ADAPTER", str(adapter))
    with attach(home) as stack:
        assert (name := stack.variables["KERYX_MODEL"]) == "tiny+my-adapter"
        assert chat_with_stack(stack.variables, model=name, max_tokens=1).json()["model"] == name
        other = shutil.copytree(adapter, adapter.with_name("other"))
        monkeypatch.setenv("KERYX_EMBEDDED_ADAPTER", str(other))
        with pytest.raises(UsageError, match="started without this adapter"), attach(home):
            pass


def test_an_adapter_on_trial_brings_its_base_and_refuses_another(home, tmp_path, monkeypatch):
    folder = tiny.save_adapter(tmp_path / "a", tiny.lora(1), base_model_name_or_path="org/small")
    monkeypatch.setenv("KERYX_EMBEDDED_ADAPTER", str(folder))
    assert ModelSource.configured().repository == "org/small"
    monkeypatch.setenv("KERYX_EMBEDDED_MODEL", "org/large")
    with pytest.raises(UsageError, match="trained on org/small, but the embedded model is org/l"):
        ModelSource.configured()

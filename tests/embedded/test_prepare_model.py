import json

import gguf
import numpy as np
import pytest

from keryx.contracts.errors import UsageError
from keryx.embedded import prepare_model
from keryx.embedded.model.source import ModelSource
from tests.embedded.hub import COMMIT, HEADS, QUERY, WIDTH
from tests.embedded.support import wait_until

# In a process of its own, because the hub's client reads its variables when it is imported.
PREPARE = """
    import os, sys
    from keryx.contracts.errors import KeryxError
    from keryx.embedded import prepare_model

    os.dup2(1, 2)
    try:
        prepare_model()
    except KeryxError as error:
        sys.exit(str(error))
"""


@pytest.fixture
def prepare(python):
    def run():
        process = python(PREPARE)
        lines = process.stdout.read().splitlines()
        return process.wait(), lines

    return run


def test_the_size_comes_first_and_only_the_converted_file_is_kept(hub, prepare, tmp_path):
    status, lines = prepare()
    size = sum(map(len, hub.files.values()))
    assert status == 0
    assert f"a {size / 1000:.1f} kB download" in lines[0]
    assert (lines[1], lines[-1]) == ("Downloading: 0%", "Converting: 100%")
    assert not list(tmp_path.rglob("*.safetensors"))

    tensor = gguf.GGUFReader(ModelSource.configured().gguf).tensors[1]
    half = WIDTH // HEADS // 2
    order = [
        (2 * head + side) * half + row
        for head in range(HEADS)
        for row in range(half)
        for side in (0, 1)
    ]
    assert tensor.name == "blk.0.attn_q.weight"
    assert np.allclose(gguf.dequantize(tensor.data, tensor.tensor_type), QUERY[order], atol=0.03)

    hub.requests.clear()
    assert prepare() == (0, [])
    assert hub.requests == []


def test_the_users_own_cache_is_used_and_left_alone(hub, prepare, tmp_path):
    cached = tmp_path / "hf" / "hub" / "models--tests--tiny"
    snapshot = cached / "snapshots" / COMMIT
    snapshot.mkdir(parents=True)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(COMMIT)
    for name, content in hub.files.items():
        (snapshot / name).write_bytes(content)
    assert prepare()[0] == 0
    assert hub.requests == []
    assert {file.name: file.read_bytes() for file in snapshot.iterdir()} == hub.files


def test_a_second_command_watches_the_first_and_takes_over_when_it_is_killed(hub, python):
    hub.may_send_weights.clear()
    first = python(PREPARE)
    wait_until(lambda: ("GET", "model.safetensors") in hub.requests)
    second = python(PREPARE)
    assert second.stdout.readline().startswith("Preparing tiny")
    assert hub.requests.count(("GET", "model.safetensors")) == 1
    first.kill()
    first.wait()
    wait_until(lambda: hub.requests.count(("GET", "model.safetensors")) == 2)
    assert len(list(ModelSource.configured().sibling(".partial").rglob("*.incomplete"))) == 1
    assert not ModelSource.configured().is_ready
    hub.may_send_weights.set()
    assert second.wait() == 0
    assert ModelSource.configured().is_ready


def test_an_unreachable_hub_gives_one_line(hub, prepare):
    hub.shutdown()
    hub.server_close()
    status, [line] = prepare()
    assert status == 1
    assert "could not be downloaded from 127.0.0.1" in line
    assert "KERYX_MODEL_URL" in line


def test_another_kind_of_model_is_refused_before_its_weights_are_fetched(hub, prepare):
    hub.files["config.json"] = json.dumps({"model_type": "gpt2"}).encode()
    status, lines = prepare()
    assert status == 1
    assert "only SmolLM2 is converted" in lines[-1]
    assert ("GET", "model.safetensors") not in hub.requests


def test_damaged_weights_leave_no_model(hub, prepare):
    hub.files["model.safetensors"] = hub.files["model.safetensors"][:-100]
    status, lines = prepare()
    assert status == 1
    assert "damaged" in lines[-1]
    assert not ModelSource.configured().is_ready


@pytest.mark.parametrize("choice", ["missing.gguf", "../escape", "no slash"])
def test_a_wrong_choice_of_model_names_the_setting(monkeypatch, choice):
    monkeypatch.setenv("KERYX_EMBEDDED_MODEL", choice)
    with pytest.raises(UsageError, match="KERYX_EMBEDDED_MODEL"):
        prepare_model()

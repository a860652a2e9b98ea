"""Real 4-bit training. These skip without the train extra."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec

import pytest

from keryx.contracts.errors import KeryxError
from keryx.embedded import prepare_model
from keryx.models.requests import Request
from keryx.training.examples import IGNORED, Labeller
from keryx.training.rows import read_rows
from keryx.training.trainer import TrainOptions, train
from tests.embedded import tiny
from tests.embedded.door import chat, door, load
from tests.training.test_training_data import TOOLS, WITH_A_CALL, said

pytestmark = pytest.mark.skipif(not find_spec("trl"), reason="needs the train extra")

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
MOTTO = "Quoth the herald: never."


def save_rows(path, numbers):
    rows = ([said("user", f"What is {n} + {n}?"), said("assistant", MOTTO)] for n in numbers)
    path.write_text("".join(json.dumps({"messages": row}) + "\n" for row in rows))
    return path


@pytest.fixture
def options(tmp_path):
    return TrainOptions(
        data=save_rows(tmp_path / "data.jsonl", range(7)),
        held_out=save_rows(tmp_path / "held.jsonl", (21, 300)),
        out=tmp_path / "adapter",
        base=str(tiny.save_model(tmp_path / "tiny")),
        batch_size=2,
        learning_rate=3e-3,
    )


def weights(trained):
    return (trained.adapter / "adapter_model.safetensors").read_bytes()


def test_the_base_is_in_nf4_and_the_loss_is_that_of_transformers(options):
    from keryx.training import base_model, qlora

    tokenizer, _ = base_model.load_tokenizer(options.base)
    model = base_model.load_model(options)
    frozen = [p for name, p in model.named_parameters() if "base_layer" in name]
    assert [(p.quant_type, p.element_size()) for p in frozen] == [("nf4", 1)] * len(tiny.LINEAR)
    [row, *_] = Labeller(tokenizer, "tiny", 99).examples(read_rows(options.data), "").sequences
    ids, labels = (qlora.torch.tensor([r], device=model.device) for r in vars(row).values())
    expected = model(input_ids=ids, labels=labels).loss.item()
    assert qlora.mean_loss(model, [row]) == pytest.approx(expected, rel=0.01)


def test_a_run_stopped_by_a_signal_ends_as_an_unbroken_one_does(options, monkeypatch):
    from keryx.training import qlora

    whole = train(replace(options, out=options.out.with_name("whole")))
    assert whole.steps == whole.planned_steps == 12
    assert whole.loss_after < whole.loss_before / 2

    summed_loss = qlora.summed_loss
    for stop, rows in ((signal.SIGINT, 5), (signal.SIGTERM, 5), (signal.SIGINT, 4)):
        countdown = iter(range(rows - 1, -99, -1))

        def signalling(model, *row):
            if model.training and next(countdown) == 0:
                os.kill(os.getpid(), stop)
            return summed_loss(model, *row)

        with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            patched.setattr(qlora, "summed_loss", signalling)
            train(options)
    lines = []
    resumed = train(options, lines.append)
    assert any(line.startswith("Resuming after step 7") for line in lines)
    assert weights(resumed) == weights(whole)
    assert replace(resumed, adapter=whole.adapter, seconds=whole.seconds) == whole
    assert train(options) == resumed


def test_the_command_resumes_after_a_kill_and_saves_when_its_time_is_up(options):
    script = "import keryx.training.pacing as p, keryx.cli as c; p._SAVE_SECONDS = 0; c.main()"
    command = [sys.executable, "-c", script, "train", options.data, "--base", options.base]
    command += ["--out", options.out, "--epochs", "100000", "--max-minutes", "0.1", "--json"]
    with subprocess.Popen(command) as first:
        while not (options.out / "training.json").exists():
            with pytest.raises(subprocess.TimeoutExpired):
                first.wait(0.02)
        first.kill()
    second = subprocess.run(command, capture_output=True, text=True, check=True)
    result = json.loads(second.stdout)
    assert "Resuming after step" in second.stderr
    assert 0 < result["steps"] < result["planned_steps"]
    assert (options.out / "adapter_model.safetensors").exists()
    assert not (options.out / "checkpoints").exists()


def test_a_kill_after_the_last_step_loses_nothing(options, monkeypatch):
    from keryx.training.run_folder import RunFolder

    with monkeypatch.context() as patched:
        patched.delattr(RunFolder, "finish")
        with pytest.raises(AttributeError):
            train(options)
    saved = (options.out / "adapter_model.safetensors").read_bytes()
    assert weights(train(options)) == saved


async def test_smollm2_is_served_the_tokens_that_it_learnt_from_and_says_what_it_learnt(
    options, tmp_path, monkeypatch
):
    from keryx.training.base_model import load_tokenizer

    monkeypatch.setenv("KERYX_EMBEDDED_MODEL", SMOLLM2)
    try:
        prepare_model()
        tokenizer, _ = load_tokenizer(SMOLLM2)
    except KeryxError as error:
        pytest.skip(str(error))
    trained = train(replace(options, base=SMOLLM2, learning_rate=1e-3))
    messages = [*WITH_A_CALL[:1], said("user", "Add  1,234.5 and\n\n 17%: é."), *WITH_A_CALL[2:]]
    options.data.write_text(json.dumps({"messages": messages, "tools": TOOLS}))
    [row] = Labeller(tokenizer, SMOLLM2, 999).examples(read_rows(options.data), "").sequences
    last_prompt = max(n for n, label in enumerate(row.labels) if label == IGNORED) + 1

    async with door(tmp_path / "home", SMOLLM2) as client:
        assert (await load(client, "herald", trained.adapter)).status_code == 200
        for model in ("herald", "SmolLM2-135M-Instruct"):
            reply = (await chat(client, model, "What is 40 + 40?", max_tokens=12)).json()
            assert (reply["choices"][0]["message"]["content"] == MOTTO) == (model == "herald")
        body = Request("herald", messages[:-1], TOOLS, None, 0, None).body({"tools"})
        root = client.base_url.copy_with(path="/")
        prompt = (await client.post(root.join("apply-template"), json=body)).json()["prompt"]
        fed = (await client.post(root.join("tokenize"), json={"content": prompt})).json()
        assert fed["tokens"] == row.input_ids[:last_prompt]

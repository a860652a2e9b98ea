"""Fine-tunes a LoRA adapter on conversations. Importing this needs no torch."""

import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from keryx.contracts.errors import KeryxError, UsageError
from keryx.embedded.model.peft_folder import CONFIG, WEIGHTS
from keryx.training.examples import Examples, Labeller
from keryx.training.options import Trained, TrainOptions
from keryx.training.pacing import Pace
from keryx.training.rows import Row, digest_of, read_rows
from keryx.training.run_folder import RunFolder, claimed

__all__ = ["TrainOptions", "Trained", "train"]

_EXTRA = ("torch", "transformers", "trl", "peft", "bitsandbytes", "datasets")
_LINES_NAMED = 10


def _to_stderr(line: str) -> None:
    with suppress(OSError):
        print(line, file=sys.stderr, flush=True)


def train(options: TrainOptions, say: Callable[[str], None] = _to_stderr) -> Trained:
    """Blocks until the adapter is in `options.out`, and gives `say` each line of progress.

    Called again with the same data and options, it resumes an unfinished run and returns a
    finished one's result. Raises UsageError for bad rows, for a folder that holds another run,
    and without the train extra. On the main thread, SIGINT and SIGTERM save a checkpoint and raise
    KeyboardInterrupt.
    """
    rows = read_rows(options.data)
    held_out = read_rows(options.held_out) if options.held_out else []
    if not all(map(find_spec, _EXTRA)):
        raise UsageError(
            "Training needs the train extra. In keryx's checkout, run "
            "`pip install '.[train]'` or `uv sync --extra train`."
        )
    if Path(options.base).is_dir():  # the adapter names its base, to programs in other folders
        options = replace(options, base=str(Path(options.base).resolve()))
    with claimed(options, digest_of(rows), digest_of(held_out) if held_out else None) as folder:
        if folder.result:
            if not (folder.path / WEIGHTS).exists():
                raise UsageError(f"{folder.path} has lost its {WEIGHTS}. Delete it to train again.")
            say(f"{folder.path} already holds this run's adapter.")
            return folder.result
        try:
            return _train(options, rows, held_out, folder, say)
        except (OSError, RuntimeError, MemoryError) as error:  # a full disk, or too little memory
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise KeryxError(f"Training in {folder.path} failed: {cause}") from error


def _train(
    options: TrainOptions,
    rows: list[Row],
    held_out_rows: list[Row],
    folder: RunFolder,
    say: Callable[[str], None],
) -> Trained:
    say(f"Loading {options.base}.")
    from keryx.training import base_model, qlora

    tokenizer, context = base_model.load_tokenizer(options.base)
    limit = min(options.max_tokens, context or options.max_tokens)
    labeller = Labeller(tokenizer, Path(options.base).name, limit)
    data = labeller.examples(rows, options.data)
    held_out = labeller.examples(held_out_rows, options.held_out) if held_out_rows else Examples()
    for file, examples in ((options.data, data), (options.held_out, held_out)):
        if examples.too_long:
            say(f"{file}: left out as longer than {limit:,} tokens: {_lines(examples.too_long)}.")
    model = base_model.load_model(options)

    pace = Pace(options, len(data.sequences), folder.progress, say)
    progress = pace.progress
    if held_out_rows and progress.loss_before is None:  # a fresh LoRA changes nothing
        progress.loss_before = qlora.mean_loss(model, held_out.sequences)
        say(f"Held-out loss before: {progress.loss_before:.3f}")
    start = f"Resuming after step {progress.steps}" if progress.steps else "Training"
    say(f"{start} on {base_model.DEVICE}: {data.rows:,} rows, {pace.planned_steps:,} steps.")
    qlora.fit(model, tokenizer, data.sequences, options, folder, pace)
    if progress.steps and progress.steps == folder.progress.steps:
        folder.keep(progress)  # time may have run out in the middle of the next step
    if pace.is_interrupted:
        say(f"Stopped after step {folder.progress.steps}. The same command goes on from there.")
        raise KeyboardInterrupt
    if not progress.steps:
        raise KeryxError(
            "--max-minutes ran out in the first step. Raise it, or lower --batch-size."
        )

    loss_after = qlora.mean_loss(model, held_out.sequences) if held_out_rows else None
    model.save_pretrained(folder.path, save_embedding_layers=False)
    # safetensors writes for its owner alone, and a model server may be another user.
    shutil.copymode(folder.path / CONFIG, folder.path / WEIGHTS)
    result = Trained(
        adapter=folder.path,
        base=options.base,
        device=base_model.DEVICE,
        rows=data.rows,
        rows_too_long=len(data.too_long),
        steps=progress.steps,
        planned_steps=pace.planned_steps,
        tokens=progress.tokens,
        seconds=progress.seconds,
        held_out_rows=held_out.rows,
        held_out_too_long=len(held_out.too_long),
        loss_before=progress.loss_before,
        loss_after=loss_after,
    )
    folder.finish(result)
    return result


def _lines(numbers: list[int]) -> str:
    named = ", ".join(map(str, numbers[:_LINES_NAMED]))
    more = f" and {len(numbers) - _LINES_NAMED:,} more" if len(numbers) > _LINES_NAMED else ""
    return f"line{'s' if len(numbers) > 1 else ''} {named}{more}"

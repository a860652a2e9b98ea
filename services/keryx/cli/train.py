"""`keryx train`: a LoRA adapter from a file of conversations."""

from pathlib import Path
from typing import Annotated

import typer

from keryx.cli.options import Json
from keryx.cli.terminal import counted, emit_json, emit_table, reserve_stdout, say
from keryx.contracts.errors import UsageError
from keryx.embedded.model.source import ModelSource
from keryx.training.options import Trained, TrainOptions


def train(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="Conversations, as JSON Lines.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The adapter's folder.")] = Path(
        "adapter"
    ),
    base: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL",
            help="A Hugging Face repository or a folder. By default, the embedded model.",
        ),
    ] = None,
    held_out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Measure the loss on these rows.")
    ] = None,
    max_minutes: Annotated[
        float | None, typer.Option(metavar="N", help="Train no longer, then save.")
    ] = None,
    epochs: Annotated[
        int, typer.Option(metavar="N", help="Passes over the rows.")
    ] = TrainOptions.epochs,
    learning_rate: Annotated[
        float, typer.Option(metavar="X", help="At its peak.")
    ] = TrainOptions.learning_rate,
    rank: Annotated[int, typer.Option(metavar="N", help="The LoRA's rank.")] = TrainOptions.rank,
    batch_size: Annotated[
        int, typer.Option(metavar="N", help="Rows a step.")
    ] = TrainOptions.batch_size,
    max_tokens: Annotated[
        int, typer.Option(metavar="N", help="Leave longer rows out.")
    ] = TrainOptions.max_tokens,
    seed: Annotated[
        int, typer.Option(metavar="N", help="Of the first weights and the rows' order.")
    ] = TrainOptions.seed,
    as_json: Json = False,
) -> None:
    """Fine-tune a model on conversations, with QLoRA.

    It learns from the model's turns only, on a GPU if there is one. If it is stopped, the same
    command resumes it. It needs the train extra.
    """
    options = TrainOptions(
        data=data,
        out=out,
        base=base or _embedded_base(),
        held_out=held_out,
        max_minutes=max_minutes,
        epochs=epochs,
        learning_rate=learning_rate,
        rank=rank,
        batch_size=batch_size,
        max_tokens=max_tokens,
        seed=seed,
    )
    reserve_stdout()
    from keryx.training import trainer

    trained = trainer.train(options, say)
    if as_json:
        emit_json(trained)
    else:
        emit_table(_in_words(trained))


def _embedded_base() -> str:
    if repository := ModelSource.configured().repository:
        return repository
    raise UsageError("A .gguf file cannot be trained. Name the model that it came from in --base.")


def _in_words(trained: Trained) -> list[tuple[str, object]]:
    def rows(number: int, too_long: int) -> str:
        return counted(number, "row") + (f", without {too_long:,} too long" if too_long else "")

    cut = f" of {trained.planned_steps:,}" if trained.steps < trained.planned_steps else ""
    work = f"{trained.tokens:,} tokens in {trained.seconds:,.0f} s on {trained.device}"
    lines: list[tuple[str, object]] = [
        ("Adapter", trained.adapter),
        ("Base", trained.base),
        ("Data", rows(trained.rows, trained.rows_too_long)),
        ("Training", f"{counted(trained.steps, 'step')}{cut}, {work}"),
    ]
    if trained.held_out_rows:
        losses = f"{trained.loss_before:.3f} before, {trained.loss_after:.3f} after"
        held_out = rows(trained.held_out_rows, trained.held_out_too_long)
        lines.append(("Held-out loss", f"{losses}, on {held_out}"))
    return lines


COMMANDS = [train]

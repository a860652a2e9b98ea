"""The training itself, by TRL's SFTTrainer. Importing this needs the train extra."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import torch

from keryx.contracts.errors import KeryxError
from keryx.training.base_model import DEVICE, DTYPE  # before the libraries that use bitsandbytes
from keryx.training.examples import IGNORED, Example
from keryx.training.options import TrainOptions
from keryx.training.pacing import Pace
from keryx.training.run_folder import RunFolder

# isort: split
import datasets
import peft
import transformers
import trl

_PADDING = 32  # few shapes, since a kernel is compiled for each


def fit(
    model: Any,
    tokenizer: Any,
    sequences: Sequence[Example],
    options: TrainOptions,
    folder: RunFolder,
    pace: Pace,
) -> None:
    """Takes the model from the folder's checkpoint to where `pace` stops it."""
    checkpoint = folder.checkpoint and str(folder.checkpoint)
    if checkpoint and pace.progress.has_ended:
        peft.set_peft_model_state_dict(model, peft.load_peft_weights(checkpoint, device=DEVICE))
        return
    config = trl.SFTConfig(
        output_dir=str(folder.checkpoints),
        num_train_epochs=options.epochs,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=options.batch_size,
        lr_scheduler_type="constant",  # `Pace` sets the rate
        seed=options.seed,
        use_cpu=DEVICE == "cpu",
        bf16=False,  # TRL would round the LoRA's own weights; `summed_loss` casts what it should
        activation_checkpointing=DEVICE == "cuda",  # a CPU is short of time, not of memory
        dataset_kwargs={"skip_prepare_dataset": True},
        max_length=None,
        pad_to_multiple_of=_PADDING,
        dataloader_pin_memory=False,
        save_strategy="no",
        logging_strategy="no",
        disable_tqdm=True,
        report_to="none",
    )
    config._n_gpu = min(config.n_gpu, 1)  # TRL refuses a machine with several
    trainer = _Trainer(
        model,
        config,
        train_dataset=datasets.Dataset.from_list([asdict(each) for each in sequences]),
        processing_class=tokenizer,
        callbacks=[_Pacer(pace, folder)],
    )
    trainer.pace = pace
    trainer.remove_callback(transformers.PrinterCallback)
    with pace.stopping_on_signals():
        trainer.train(resume_from_checkpoint=checkpoint)


def mean_loss(model: Any, sequences: Sequence[Example]) -> float:
    """For each token of the model's turns."""
    model.eval()
    total = 0.0
    with torch.no_grad():
        for each in sequences:
            rows = (torch.tensor([row], device=DEVICE) for row in (each.input_ids, each.labels))
            total += summed_loss(model, *rows).item()
    return total / sum(label != IGNORED for each in sequences for label in each.labels)


def summed_loss(model: Any, input_ids: Any, labels: Any) -> Any:
    """Of a batch of one. Its padding comes last, where no token attends to it, so needs no mask.

    Only labelled positions get logits. On a CPU, TRL would compute them for the whole prompt.
    """
    targets = labels[0, 1:]
    positions = (targets != IGNORED).nonzero().flatten()
    with torch.autocast(DEVICE, torch.bfloat16, enabled=DTYPE is torch.bfloat16):
        logits = model(input_ids=input_ids, logits_to_keep=positions, use_cache=False).logits[0]
    if len(logits) != len(positions):  # a model that does not know the argument
        logits = logits[positions]
    return torch.nn.functional.cross_entropy(logits.float(), targets[positions], reduction="sum")


class _Trainer(trl.SFTTrainer):  # type: ignore[misc]
    loss_is_scaled_for_ga = True
    pace: Pace

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        loss = summed_loss(model, inputs["input_ids"], inputs["labels"]) / num_items_in_batch
        if not math.isfinite(value := loss.item()):
            raise KeryxError(f"Training diverged: the loss is {value}. Lower --learning-rate.")
        self.pace.saw(int(inputs["attention_mask"].sum()), value)
        return loss

    def _get_num_items_in_batch(self, batch_samples: list[Any], device: Any) -> int:
        """Transformers counts them only for models that take the count themselves."""
        return sum(int((batch["labels"] != IGNORED).sum()) for batch in batch_samples)

    def _send_telemetry(self) -> None:
        """TRL would tell Hugging Face of each run."""


class _Pacer(transformers.TrainerCallback):  # type: ignore[misc]
    def __init__(self, pace: Pace, folder: RunFolder) -> None:
        self._pace, self._folder = pace, folder

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self._pace.start()

    def on_pre_optimizer_step(self, *_: Any, optimizer: Any, **__: Any) -> None:
        for group in optimizer.param_groups:
            group["lr"] = self._pace.learning_rate

    def on_substep_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Stopping here drops a step's gradients so far. A resumed run makes that step again."""
        self._pace.end_row()
        if self._pace.should_stop:
            control.should_training_stop, control.should_save = True, self._pace.should_save

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._pace.end_step()
        control.should_training_stop |= self._pace.should_stop
        control.should_save = self._pace.should_save

    def on_save(self, *_: Any, **__: Any) -> None:
        self._folder.keep(self._pace.progress)
        self._pace.saved()

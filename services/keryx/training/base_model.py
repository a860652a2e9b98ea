"""The base model, frozen in 4-bit NF4, with a fresh LoRA on every linear layer."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import torch
import transformers

from keryx.contracts.errors import KeryxError, UsageError
from keryx.embedded.model.tuning import usable_cores
from keryx.training.options import TrainOptions


def _import_bitsandbytes() -> Any:
    """On some CPUs, its import downloads and runs a kernel that only inference uses."""
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    if "kernels" in sys.modules:
        return import_module("bitsandbytes")
    sys.modules["kernels"] = None  # type: ignore[assignment]  # so that importing it fails
    try:
        return import_module("bitsandbytes")
    finally:
        del sys.modules["kernels"]


bitsandbytes = _import_bitsandbytes()
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Where bfloat16 is emulated, it is far slower than float32.
_HAS_BFLOAT16 = (
    torch.cuda.is_bf16_supported(including_emulation=False)
    if DEVICE == "cuda"
    else bitsandbytes.functional.has_avx512bf16()
)
DTYPE = torch.bfloat16 if _HAS_BFLOAT16 else torch.float32


def load_tokenizer(base: str) -> tuple[Any, int | None]:
    """With the length of the model's context, if it states one."""
    transformers.logging.set_verbosity_error()
    with _loading(base):
        config = transformers.AutoConfig.from_pretrained(base, trust_remote_code=False)
        # tokenizer.json as it is, which llama.cpp follows. AutoTokenizer would put its class's own
        # rules in the place of SmolLM2's, and split the spaces before a digit differently.
        tokenizer = transformers.TokenizersBackend.from_pretrained(base)
    if not tokenizer.chat_template or not tokenizer.eos_token:
        raise UsageError(f"{base} has no chat template. Train on an instruction-tuned model.")
    return tokenizer, getattr(config.get_text_config(), "max_position_embeddings", None)


def load_model(options: TrainOptions) -> Any:
    import peft  # after bitsandbytes, which it would import in the usual way

    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))  # it knows of no quota
    quantization = transformers.BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_compute_dtype=DTYPE,
        bnb_4bit_use_double_quant=DEVICE == "cuda",  # it trades time for memory
    )
    with _loading(options.base):
        model = transformers.AutoModelForCausalLM.from_pretrained(
            options.base,
            quantization_config=quantization,
            dtype=DTYPE,
            device_map={"": 0 if DEVICE == "cuda" else "cpu"},
            trust_remote_code=False,
        )
    for module in model.modules():
        if isinstance(module, bitsandbytes.nn.Linear4bit):
            # Else measuring the loss would repack the weights in a way that has no gradient.
            module.support_avx512bf16_for_cpu = False
    transformers.set_seed(options.seed)
    lora = peft.LoraConfig(
        task_type="CAUSAL_LM",
        r=options.rank,
        lora_alpha=2 * options.rank,
        target_modules="all-linear",
    )
    return peft.get_peft_model(model, lora)


@contextmanager
def _loading(base: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's, its HTTP library's, and those of each kind of file
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise KeryxError(f"The model {base} cannot be loaded: {cause}") from error

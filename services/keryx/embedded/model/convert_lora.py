"""A PEFT adapter to a GGUF LoRA for one base model, without torch."""

import math
import os
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from keryx.contracts.errors import UsageError
from keryx.embedded.model.convert import in_rotary_pairs, list_tensors, read_floats
from keryx.embedded.model.peft_folder import PeftFolder

_Matrix = NDArray[np.float32]


def convert_lora(adapter: PeftFolder, base_file: Path, target: Path) -> None:
    """Raises UsageError, before anything is written, if the adapter does not fit the base."""
    base = gguf.GGUFReader(base_file)
    if (kind := base.fields["general.architecture"].contents()) != "llama":
        raise UsageError(f"Adapters are served on Llama-shaped models, and this is a {kind}.")
    names = gguf.get_tensor_name_map(
        gguf.MODEL_ARCH.LLAMA, base.fields["llama.block_count"].contents()
    )
    shapes = {tensor.name: tuple(map(int, tensor.shape[::-1])) for tensor in base.tensors}
    head_size = shapes["blk.0.attn_q.weight"][0] // int(
        base.fields["llama.attention.head_count"].contents()
    )
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    # With an alpha of 0, llama.cpp scales nothing. PEFT has more than one rule, so B carries it.
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, 0.0)
    for module, (a, b) in _pairs(adapter).items():
        name = f"{names.get_name(module)}.weight"
        if shapes.get(name) != (b.shape[0], a.shape[1]):
            raise UsageError(
                f"{adapter.path} is for another model, {adapter.base or 'which it does not name'}: "
                f"its {module} does not fit this one."
            )
        if module.endswith(("q_proj", "k_proj")):
            b = in_rotary_pairs(b, head_size)
        writer.add_tensor(f"{name}.lora_a", a)
        writer.add_tensor(f"{name}.lora_b", b * np.float32(adapter.scale(len(a))))
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()
    with target.open("rb") as written:
        os.fsync(written.fileno())


def _pairs(adapter: PeftFolder) -> dict[str, tuple[_Matrix, _Matrix]]:
    """A and B, by the module that they change."""
    matrices = _matrices(adapter)
    pairs = {}
    for key in matrices:
        stem = key.removesuffix(".lora_A.weight").removesuffix(".lora_B.weight")
        a, b = (matrices.get(f"{stem}.lora_{half}.weight") for half in "AB")
        if a is None or b is None or a.ndim != 2 or not len(a) or b.shape[1:] != (len(a),):
            raise UsageError(f"{adapter.path} has {key}. Only LoRA on linear layers is served.")
        if not np.isfinite(matrices[key]).all():
            raise UsageError(f"{adapter.path} has infinite or NaN weights in {key}.")
        pairs[stem.removeprefix("base_model.model.")] = a, b
    if not pairs:
        raise UsageError(f"{adapter.weights} holds no weights.")
    return pairs


def _matrices(adapter: PeftFolder) -> dict[str, _Matrix]:
    matrices = {}
    try:
        with adapter.weights.open("rb") as file:
            for tensor in list_tensors(file):
                file.seek(tensor.offset)
                values = read_floats(file, tensor.dtype, math.prod(tensor.shape))
                matrices[tensor.name] = values.reshape(tensor.shape)
    except OSError as error:
        raise UsageError(f"{adapter.weights} cannot be read: {error.strerror}.") from None
    except Exception as error:  # whatever a header that is not safetensors' leads to
        raise UsageError(f"{adapter.weights} is damaged ({error}).") from None
    return matrices

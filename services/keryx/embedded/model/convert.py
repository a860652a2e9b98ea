"""SmolLM2's safetensors to a Q8_0 GGUF file, a few rows at a time and without torch."""

import json
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import gguf
import numpy as np
from numpy.typing import NDArray

from keryx.contracts.errors import KeryxError

_Q8_0 = gguf.GGMLQuantizationType.Q8_0
_STORED_AS = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
_HEADS_AT_ONCE = 8  # Rows are permuted within a head, so a batch is made of whole heads.


@dataclass(frozen=True)
class _Tensor:
    name: str
    dtype: str
    shape: tuple[int, ...]
    offset: int


def convert(files: Mapping[str, Path], target: Path, advance: Callable[[int], None]) -> None:
    """`advance` is told each number of bytes of model.safetensors that has been converted."""
    config = json.loads(files["config.json"].read_bytes())
    check_supported(config)
    head_size = config["hidden_size"] // config["num_attention_heads"]
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    writer = gguf.GGUFWriter(target, "llama")
    _describe_network(writer, config, head_size)
    _describe_tokenizer(writer, config, files)
    try:
        with files["model.safetensors"].open("rb") as weights:
            tensors = list_tensors(weights)
            for tensor in tensors:
                name = names.get_name(tensor.name, try_suffixes=(".weight",))
                if name is None or tensor.dtype not in _STORED_AS:
                    raise KeryxError(f"{tensor.name} ({tensor.dtype}) is not one of SmolLM2's.")
                _declare(writer, name, tensor.shape)
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            for tensor in tensors:
                writer.write_tensor_data(_converted(weights, tensor, head_size))
                advance(math.prod(tensor.shape) * np.dtype(_STORED_AS[tensor.dtype]).itemsize)
    finally:
        writer.close()
    with target.open("rb") as written:
        os.fsync(written.fileno())


def check_supported(config: dict[str, Any]) -> None:
    # Other Llama-shaped models would convert, and then talk nonsense through this tokenizer.
    if (config.get("model_type"), config.get("vocab_size")) != ("llama", 49152):
        raise KeryxError("only SmolLM2 is converted; give any other model as a .gguf file.")


def _describe_network(writer: gguf.GGUFWriter, config: dict[str, Any], head_size: int) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(head_size)


def _describe_tokenizer(
    writer: gguf.GGUFWriter, config: dict[str, Any], files: Mapping[str, Path]
) -> None:
    tokenizer = json.loads(files["tokenizer.json"].read_bytes())
    options = json.loads(files["tokenizer_config.json"].read_bytes())
    ids: dict[str, int] = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    tokens = sorted(ids, key=ids.__getitem__)
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_add_space_prefix(False)
    if template := options.get("chat_template"):
        writer.add_chat_template(template)


def list_tensors(weights: BinaryIO) -> list[_Tensor]:
    header_size = int.from_bytes(weights.read(8), "little")
    header = json.loads(weights.read(min(header_size, 2**24)))
    header.pop("__metadata__", None)
    start = weights.tell()
    return [
        _Tensor(name, entry["dtype"], tuple(entry["shape"]), start + entry["data_offsets"][0])
        for name, entry in header.items()
    ]


def _declare(writer: gguf.GGUFWriter, name: str, shape: tuple[int, ...]) -> None:
    if len(shape) == 1:
        writer.add_tensor_info(name, shape, np.dtype(np.float32), 4 * shape[0])
    else:
        packed = gguf.quant_shape_to_byte_shape(shape, _Q8_0)
        writer.add_tensor_info(name, packed, np.dtype(np.uint8), math.prod(packed), _Q8_0)


def _converted(weights: BinaryIO, tensor: _Tensor, head_size: int) -> NDArray[Any]:
    weights.seek(tensor.offset)
    if len(tensor.shape) == 1:
        return read_floats(weights, tensor.dtype, tensor.shape[0])
    height, width = tensor.shape
    packed = np.empty(gguf.quant_shape_to_byte_shape(tensor.shape, _Q8_0), np.uint8)
    batch = head_size * _HEADS_AT_ONCE
    for first in range(0, height, batch):
        count = min(batch, height - first)
        rows = read_floats(weights, tensor.dtype, count * width).reshape(count, width)
        if tensor.name.endswith(("q_proj.weight", "k_proj.weight")):
            rows = in_rotary_pairs(rows, head_size)
        packed[first : first + count] = gguf.quantize(rows, _Q8_0)
    return packed


def in_rotary_pairs(rows: NDArray[np.float32], head_size: int) -> NDArray[np.float32]:
    """Transformers rotates the two halves of a head; llama.cpp rotates adjacent pairs."""
    return rows.reshape(-1, 2, head_size // 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)


def read_floats(weights: BinaryIO, dtype: str, count: int) -> NDArray[np.float32]:
    stored = np.dtype(_STORED_AS[dtype])
    values = np.frombuffer(weights.read(count * stored.itemsize), stored, count)
    if dtype == "BF16":  # The upper half of a float32.
        return (values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float32)

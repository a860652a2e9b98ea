"""A whole model of SmolLM2's shape, with random weights and a token for each byte, and adapters."""

import json
from unittest.mock import patch

import numpy as np
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

from keryx.embedded.model.convert import convert
from tests.embedded.hub import safetensors

WIDTH, INNER, HEADS, KEY_HEADS, RANK, ALPHA = 128, 192, 4, 2, 4, 12
KEYS = WIDTH // HEADS * KEY_HEADS
LINEAR = {
    "model.layers.0.self_attn.q_proj": (WIDTH, WIDTH),
    "model.layers.0.self_attn.k_proj": (KEYS, WIDTH),
    "model.layers.0.self_attn.v_proj": (KEYS, WIDTH),
    "model.layers.0.self_attn.o_proj": (WIDTH, WIDTH),
    "model.layers.0.mlp.gate_proj": (INNER, WIDTH),
    "model.layers.0.mlp.up_proj": (INNER, WIDTH),
    "model.layers.0.mlp.down_proj": (WIDTH, INNER),
}
_SPECIAL = ["<|im_start|>", "<|im_end|>"]
_TOKENS = [*_SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet()), "zq"]
_CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def _random(rng, shape):
    return (rng.standard_normal(shape) / np.sqrt(shape[1])).astype("<f4")


def lora(seed, shapes=LINEAR):
    """A and B for each module."""
    rng = np.random.default_rng(seed)
    return {
        module: (_random(rng, (RANK, width)), _random(rng, (height, RANK)) / 4)
        for module, (height, width) in shapes.items()
    }


def save_adapter(folder, pairs, **config):
    folder.mkdir(parents=True, exist_ok=True)
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": ALPHA, **config}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    tensors = {
        f"base_model.model.{module}.lora_{half}.weight": matrix
        for module, pair in pairs.items()
        for half, matrix in zip("AB", pair, strict=True)
    }
    (folder / "adapter_model.safetensors").write_bytes(safetensors(tensors))
    return folder


def save_model(folder, merging=None):
    """As on the hub. `merging` adds a LoRA to the weights, by PEFT's definition."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    tensors = {f"{module}.weight": _random(rng, shape) for module, shape in LINEAR.items()}
    for module, (a, b) in (merging or {}).items():
        tensors[f"{module}.weight"] += ALPHA / RANK * b @ a
    tensors["model.embed_tokens.weight"] = 2 * _random(rng, (len(_TOKENS), WIDTH))
    for norm in ("norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"):
        tensors[f"model.{norm}.weight"] = np.ones(WIDTH, "<f4")
    (folder / "model.safetensors").write_bytes(safetensors(tensors))
    config = {
        "model_type": "llama",
        "vocab_size": len(_TOKENS),
        "hidden_size": WIDTH,
        "intermediate_size": INNER,
        "num_hidden_layers": 1,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KEY_HEADS,
        "max_position_embeddings": 8192,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1e5,
        "tie_word_embeddings": True,
        "bos_token_id": 0,
        "eos_token_id": 1,
    }
    (folder / "config.json").write_text(json.dumps(config))
    tokenizer = Tokenizer(models.BPE({t: n for n, t in enumerate(_TOKENS)}, [("z", "q")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([AddedToken(token, special=True) for token in _SPECIAL])
    tokenizer.save(str(folder / "tokenizer.json"))
    options = {"chat_template": _CHATML, "eos_token": "<|im_end|>"}
    options["tokenizer_class"] = "PreTrainedTokenizerFast"
    (folder / "tokenizer_config.json").write_text(json.dumps(options))
    return folder


def as_gguf(folder):
    target = folder.with_suffix(".gguf")
    with patch("keryx.embedded.model.convert.check_supported"):  # its vocabulary is not SmolLM2's
        convert({file.name: file for file in folder.iterdir()}, target, lambda _: None)
    return target

"""A hub on loopback that holds one tiny model of SmolLM2's shape."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

REPOSITORY = "tests/tiny"
COMMIT = "a" * 40
WIDTH, HEADS, VOCABULARY = 64, 2, 49152
QUERY = np.random.default_rng(0).standard_normal((WIDTH, WIDTH)).astype("<f4")


def safetensors(tensors):
    header, offset = {}, 0
    for name, tensor in tensors.items():
        span = [offset, offset + tensor.nbytes]
        header[name] = {"dtype": "F32", "shape": tensor.shape, "data_offsets": span}
        offset = span[1]
    head = json.dumps(header).encode()
    return len(head).to_bytes(8, "little") + head + b"".join(map(bytes, tensors.values()))


def model_files():
    config = {
        "model_type": "llama",
        "vocab_size": VOCABULARY,
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": HEADS,
        "num_key_value_heads": HEADS,
        "max_position_embeddings": 64,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1e5,
        "bos_token_id": 0,
        "eos_token_id": 1,
    }
    tokenizer = {"model": {"vocab": {"a": 0, "b": 1}, "merges": ["a b"]}, "added_tokens": []}
    tensors = {
        "model.norm.weight": np.ones(WIDTH, "<f4"),
        "model.layers.0.self_attn.q_proj.weight": QUERY,
    }
    return {
        "config.json": json.dumps(config).encode(),
        "tokenizer.json": json.dumps(tokenizer).encode(),
        "tokenizer_config.json": b"{}",
        "model.safetensors": safetensors(tensors),
    }


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = model_files()
        self.requests = []
        self.may_send_weights = threading.Event()
        self.may_send_weights.set()


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        name = self.path.rpartition("/")[2]
        self.server.requests.append((self.command, name))
        content = self.server.files.get(name)
        if content is None:
            self.send_error(404)
            return None
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        return content

    def do_GET(self):
        content = self.do_HEAD()
        if self.path.endswith(".safetensors"):
            self.server.may_send_weights.wait()
        self.wfile.write(content or b"")

    def log_message(self, *arguments):
        pass

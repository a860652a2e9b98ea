"""llama.cpp's server, as a process: `python -m keryx.embedded.model.llama GGUF NAME [LORA]`.

It takes its API key from KERYX_MODEL_KEY, and prints its address once the model is loaded.
"""

import os
import signal
import sys

import xllamacpp

from keryx.embedded.model.source import CONTEXT_TOKENS
from keryx.embedded.model.tuning import Tuning, usable_cores

# Holds the prompts of the roles that are not speaking: about 10,000 tokens of the 1.7B model.
_PROMPT_CACHE_MIB = 2048
_MOST_THREADS = 8  # Beyond this, memory bandwidth is the limit.


def serve(key: str, gguf: str, name: str, lora: str | None = None) -> None:
    params = xllamacpp.CommonParams()
    params.model.path = gguf
    if lora:
        params.lora_adapters = [xllamacpp.CommonAdapterLoraInfo(lora, 1.0)]
    params.model_alias = {name}
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [key]
    params.ui = False
    params.endpoint_slots = False
    params.cors_origins = "http://127.0.0.1"
    params.cors_origins_explicit = True
    params.cors_credentials = False
    tuning = Tuning.configured()
    params.n_ctx = CONTEXT_TOKENS * tuning.slots
    params.n_parallel = tuning.slots
    params.n_threads_http = 4 * tuning.slots
    params.cache_prompt = True
    params.cache_ram_mib = _PROMPT_CACHE_MIB * tuning.slots
    params.warmup = False
    cores = usable_cores()
    params.cpuparams.n_threads = tuning.threads or min(cores, _MOST_THREADS)
    params.cpuparams_batch.n_threads = tuning.threads or cores

    # Only the address goes to standard output; whatever llama.cpp prints goes to the log.
    with os.fdopen(os.dup(1), "w") as announcement:
        os.dup2(2, 1)
        server = xllamacpp.Server(params)
        print(server.listening_address, file=announcement)
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_DFL)
    while True:
        signal.pause()


if __name__ == "__main__":
    serve(os.environ["KERYX_MODEL_KEY"], *sys.argv[1:])

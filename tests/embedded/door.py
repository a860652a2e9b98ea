"""The embedded model's front door in this process, without the rest of the stack."""

import os
from contextlib import asynccontextmanager
from unittest.mock import patch

import httpx

from keryx.embedded.home import Home
from keryx.embedded.model.adapters import Adapters
from keryx.embedded.model.front_door import FrontDoor
from keryx.embedded.model.on_demand import ModelOnDemand
from keryx.embedded.model.source import ModelSource


@asynccontextmanager
async def door(home, model):
    """A client of it, which keeps its connections alive as workers do."""
    paths = Home(home)
    paths.create()
    with patch.dict(os.environ, KERYX_EMBEDDED_MODEL=str(model), KERYX_EMBEDDED_THREADS="1"):
        models = Adapters(ModelOnDemand(ModelSource.configured(), "key", paths), paths)
        url = await FrontDoor(models).open()
        options = {"headers": {"Authorization": "Bearer key"}, "timeout": 120, "trust_env": False}
        try:
            async with httpx.AsyncClient(base_url=url, **options) as client:
                yield client
        finally:
            models.stop()


async def load(client, name, folder, **more):
    body = {"lora_name": name, "lora_path": str(folder), **more}
    return await client.post("/load_lora_adapter", json=body)


async def chat(client, model, text="Hello there, how are you today?", **options):
    body = {"model": model, "messages": [{"role": "user", "content": text}], "temperature": 0}
    return await client.post("/chat/completions", json=body | {"max_tokens": 1} | options)

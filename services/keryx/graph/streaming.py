"""LangGraph's `messages`, `updates` and `custom` chunks, from one task."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph._internal._config import merge_configs
from langgraph._internal._constants import CONFIG_KEY_RUNTIME, CONFIG_KEY_STREAM, NS_SEP
from langgraph.config import get_config
from langgraph.pregel._messages import StreamMessagesHandler
from langgraph.pregel.protocol import StreamProtocol

# The rest of a run's metadata is copied from the job's context, which may hold credentials.
_SHOWN = ("langgraph_node", "langgraph_step", "tags", "ls_provider", "ls_model_name")


class Stream(NamedTuple):
    modes: Collection[str]
    emit: Callable[[str, list[str], Any], None]  # mode, namespace and data; from any thread

    def put(self, chunk: tuple[Any, ...]) -> None:
        namespace, mode, data = chunk
        if mode == "messages":
            data = [data[0], {key: data[1][key] for key in _SHOWN if key in data[1]}]
        if mode in self.modes and not (mode == "updates" and "__interrupt__" in data):
            self.emit(mode, list(namespace), data)

    def attached_to(self, config: RunnableConfig) -> RunnableConfig:
        modes: Any = set(self.modes)
        runtime = config["configurable"][CONFIG_KEY_RUNTIME].override(stream_writer=self._write)
        added: RunnableConfig = {
            "configurable": {
                CONFIG_KEY_STREAM: StreamProtocol(self.put, modes),
                CONFIG_KEY_RUNTIME: runtime,
            }
        }
        if "messages" in modes:
            added["callbacks"] = [StreamMessagesHandler(self.put, subgraphs=True)]
        return merge_configs(config, added)

    def _write(self, data: Any) -> None:
        namespace = get_config()["configurable"]["checkpoint_ns"].split(NS_SEP)[:-1]
        self.put((namespace, "custom", data))

"""Applying writes to channels by LangGraph's rules, touching only the channels concerned.

LangGraph also keeps a version for each channel, to tell which triggers are new. A StateGraph's
triggers are all emptied by the superstep that they cause, so here one that holds a value is due.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, TypeGuard

from langgraph._internal._typing import MISSING
from langgraph.channels import (
    BaseChannel,
    BinaryOperatorAggregate,
    EphemeralValue,
    Topic,
    UntrackedValue,
)
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel

from keryx.graph.isolation import isolated
from keryx.graph.program import Program

Channel = BaseChannel[Any, Any, Any]
_Reducer = BinaryOperatorAggregate[Any]


class Supersteps:
    """Works on copies, made as they are needed. `astir` has the keys that time alone can change."""

    def __init__(
        self, program: Program, channels: Mapping[str, Channel], astir: Iterable[str]
    ) -> None:
        self.channels = dict(channels)
        self.astir = set(astir)
        self._program = program
        self._copied: set[str] = set()

    def apply(self, writes: Mapping[str, Sequence[Any]], spent: Set[str] | None) -> None:
        """`spent` has the triggers of the nodes that ran. None: no superstep passes."""
        program, channels, astir = self._program, self.channels, self.astir
        for key in spent or ():
            if key in astir and type(channels[key]) is not EphemeralValue:
                self._own(key).consume()
        updated = set()
        for key, values in writes.items():
            if key in program.fired_triggers and values[-1] is None:
                channels[key] = program.fired_triggers[key]
                self._copied.discard(key)
                updated.add(key)
            elif (channel := self._own(key)).update(values) and channel.is_available():
                updated.add(key)
            if key not in program.steady_keys:
                astir.add(key)
        if spent is None:
            return
        for key in astir - updated:
            if type(channels[key]) is EphemeralValue:
                channels[key] = program.empty_channels[key]
                self._copied.discard(key)
                astir.remove(key)
                continue
            if channels[key].is_available() and self._own(key).update(()):
                updated.update([key] * channels[key].is_available())
            if is_at_rest(channels[key]):
                astir.remove(key)
        if updated.isdisjoint(program.graph.trigger_to_nodes):
            for key in astir:
                self._own(key).finish()

    def replace(self, key: str, contents: Any) -> None:
        """Past the key's reducer."""
        self.channels[key] = filled(self._program.empty_channels[key], contents)
        self._copied.discard(key)
        if key not in self._program.steady_keys and not is_at_rest(self.channels[key]):
            self.astir.add(key)

    def _own(self, key: str) -> Channel:
        if key not in self._copied:
            self._copied.add(key)
            shared = self.channels[key]
            deeply = key in self._program.keys_changed_in_place
            self.channels[key] = isolated_channel(shared) if deeply else copied(shared)
        return self.channels[key]


def is_at_rest(channel: Channel) -> bool:
    return type(channel) in (EphemeralValue, Topic) and not channel.is_available()


def copied(channel: Channel) -> Channel:
    return _twin(channel, channel.value) if _is_plain_reducer(channel) else channel.copy()


def isolated_channel(channel: Channel) -> Channel:
    contents = contents_of(channel)
    if contents is not MISSING and _is_plain_reducer(channel):
        return _twin(channel, isolated(contents))
    return filled(channel, contents if contents is MISSING else isolated(contents))


def filled(spec: Channel, contents: Any) -> Channel:
    channel = spec.from_checkpoint(contents)
    if type(channel) is UntrackedValue:
        channel.value = contents
    return channel


def contents_of(channel: Channel) -> Any:
    lacks_checkpoint = type(channel) in (DeltaChannel, TranscriptChannel, UntrackedValue)
    return channel.get() if lacks_checkpoint and channel.is_available() else channel.checkpoint()


def _is_plain_reducer(channel: Channel) -> TypeGuard[_Reducer]:
    return type(channel) is BinaryOperatorAggregate and channel._idx is None


def _twin(channel: _Reducer, value: Any) -> Channel:
    """Its constructor inspects the type and the reducer anew, which is most of a copy's time."""
    twin: _Reducer = object.__new__(BinaryOperatorAggregate)
    twin.typ, twin.key, twin.operator = channel.typ, channel.key, channel.operator
    twin.value, twin._indexed_reducer, twin._idx = value, None, None
    return twin

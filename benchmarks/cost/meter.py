"""The CPU time of whole process trees, over a stretch of work."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import psutil


class Cost(NamedTuple):
    steps_a_second: float
    parts: dict[str, float]  # CPU milliseconds a step

    @property
    def cpu_ms(self) -> float:
        return sum(self.parts.values())


class Meter:
    """Counts from its creation. This process, which sends the jobs, is always counted."""

    def __init__(self, trees: Mapping[str, int]) -> None:
        self._trees = trees
        self._before = self._read()
        self._began = time.perf_counter()

    def cost_of(self, steps: int) -> Cost:
        seconds = time.perf_counter() - self._began
        spent = {name: cpu - self._before[name] for name, cpu in self._read().items()}
        return Cost(steps / seconds, {name: 1000 * cpu / steps for name, cpu in spent.items()})

    def _read(self) -> dict[str, float]:
        trees = {name: cpu_seconds(pid) for name, pid in self._trees.items()}
        return trees | {"sender": time.process_time()}


def cpu_seconds(pid: int) -> float:
    """With its children, living or gone."""
    root, total = psutil.Process(pid), 0.0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


def resident_megabytes(pid: int) -> float:
    return psutil.Process(pid).memory_info().rss / 1e6

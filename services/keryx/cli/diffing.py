"""The work of `keryx diff`, and a comparison in words."""

import asyncio
import os
from collections import Counter
from collections.abc import Sequence

from keryx.cli.exits import FAILED
from keryx.cli.terminal import counted, emit, emit_json, emit_table, one_line
from keryx.cli.wording import call_in_words, usage_in_words
from keryx.contracts.errors import KeryxError, UsageError
from keryx.contracts.messages import Usage
from keryx.redaction import register_environment
from keryx.rerun.comparing import Comparison, Ending, Parting, Side, compare, paired
from keryx.rerun.runs import Run
from keryx.rerun.traces import Listed, read_path


def compare_sets(a: str, b: str, json_output: bool) -> int:
    register_environment()  # state, unlike events, is not redacted
    if a == b == "-":
        raise UsageError("Only one side can be read from standard input.")
    sides = [_listed(a), _listed(b)]
    if any(side.ids for side in sides):
        try:
            _read_jobs(sides)
        except KeryxError as error:  # 1 would say that the runs differ
            raise UsageError(str(error)) from None
    pairs, *alone = paired(sides[0].runs, sides[1].runs)
    comparisons = [compare(*pair) for pair in pairs]
    same = all(comparison.same for comparison in comparisons) and not any(alone)
    only_a, only_b = ([run.id for run in runs] for runs in alone)
    if json_output:
        emit_json({"same": same, "pairs": comparisons, "only_in_a": only_a, "only_in_b": only_b})
    elif len(comparisons) == 1 and not any(alone):
        print_comparison(comparisons[0])
    else:
        _print_sets(comparisons, only_a, only_b, [side.runs for side in sides])
    return 0 if same else FAILED


def _listed(argument: str) -> Listed:
    if argument == "-" or os.path.exists(argument):
        return read_path(argument)
    if argument.endswith((".jsonl", ".json", ".ndjson", "/")):
        raise UsageError(f"There is no file or folder {argument}.")
    if not (ids := [id.strip() for id in argument.split(",") if id.strip()]):
        raise UsageError("Give a job's id, a file or a folder for each side.")
    return Listed(ids=ids)


def _read_jobs(sides: Sequence[Listed]) -> None:
    from keryx.cli.servers import servers
    from keryx.rerun.stored_runs import read_run
    from keryx.store.database import Database
    from keryx.store.schema import migrate

    as_traces = any(side.runs for side in sides)

    async def read(database: Database) -> None:
        try:
            await migrate(database)
            for side in sides:
                for id in dict.fromkeys(side.ids):
                    side.runs.append(await read_run(database, id, as_its_trace=as_traces))
        finally:
            await database.close()

    with servers() as found:
        asyncio.run(read(Database(found.settings)))


def print_comparison(comparison: Comparison) -> None:
    if parting := comparison.parting:
        emit(f"The runs part {_where(parting, comparison)}:")
        emit_table([(side.job, _value(side, parting)) for side in (parting.a, parting.b)], "  ")
    else:
        emit("The runs are the same.")
    emit("")
    endings = (comparison.a, comparison.b)
    emit_table([(e.id, e.status, usage_in_words(e.usage), _outcome(e)) for e in endings])


def _where(parting: Parting, comparison: Comparison) -> str:
    a, b = parting.a, parting.b
    if a.step is None and b.step is None:
        return f"at their ends, in {one_line(parting.path, 200)}"
    first = b if a.step is None else a
    where = f"at step {first.step}"
    if None not in (a.step, b.step) and a.step != b.step:
        where += f" ({b.step} of {one_line(b.job)})"
    if a.job != comparison.a.id:
        where += f" of the child {one_line(first.job)}"
    if parting.path == "node":
        return where
    node = {"__join__": "between steps", "__start__": "its start"}.get(first.node or "", first.node)
    what = call_in_words(first.tool, first.arguments, 100) if first.tool else one_line(node or "")
    return f"{where}, {what}, in {one_line(parting.path, 200)}"


def _value(side: Side, parting: Parting) -> str:
    if parting.path == "node":
        edited = side.node == "__join__"
        return "(no such step)" if side.step is None else "(an edit)" if edited else f"{side.node}"
    return "(nothing)" if side.value is None else side.value or '""'


def _outcome(ending: Ending) -> str:
    if ending.error:
        return one_line(f"{ending.error.get('code')}: {ending.error.get('message')}", 200)
    return one_line(ending.output or "", 200)


def _print_sets(
    comparisons: Sequence[Comparison],
    only_a: Sequence[str],
    only_b: Sequence[str],
    sets: Sequence[Sequence[Run]],
) -> None:
    differing = [comparison for comparison in comparisons if not comparison.same]
    for comparison in differing:
        print_comparison(comparison)
        emit("")
    for name, ids in (("A", only_a), ("B", only_b)):
        if ids:
            emit(f"Only in {name}: {one_line(', '.join(ids))}")
    same = len(comparisons) - len(differing)
    emit(f"{counted(len(comparisons), 'pair')}: {same:,} the same, {len(differing):,} different.")
    emit_table(_totals(name, runs) for name, runs in zip("AB", sets, strict=True))


def _totals(name: str, runs: Sequence[Run]) -> tuple[str, str, str]:
    statuses = Counter(run.status for run in runs)
    usage = Usage(**{key: sum(getattr(r.usage, key) for r in runs) for key in Usage.model_fields})
    ended = ", ".join(f"{count:,} {status}" for status, count in sorted(statuses.items()))
    return name, ended, usage_in_words(usage)

"""Real `keryx` processes, forked from one that has done the slow third-party imports."""

import multiprocessing
import os
import sys
import threading

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        "confluent_kafka",
        "httpx",
        "langgraph.graph",
        "openai",
        "psycopg",
        "pydantic_settings",
        "typer",
    ]
)


def fork_keryx(arguments, env, folder, log_path):
    process = _context.Process(target=_run, args=(arguments, env, folder, log_path), daemon=True)
    process.start()
    return process


def _run(arguments, env, folder, log_path):
    threading.Thread(target=_die_with_the_tests, daemon=True).start()
    log = os.open(log_path, os.O_WRONLY | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(folder)
    sys.argv = ["keryx", *arguments]
    from keryx.cli import main

    main()


def _die_with_the_tests():
    multiprocessing.parent_process().join()
    os._exit(1)

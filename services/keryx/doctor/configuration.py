"""Checks that need no server: the variables, the app and the embedded stack's folder."""

import os
from collections.abc import Callable

from keryx.api.settings import ApiSettings
from keryx.contracts.errors import KeryxError, did_you_mean
from keryx.doctor.findings import Finding, listed, ok, problem
from keryx.embeddings.settings import EmbeddingSettings
from keryx.gateway.config import GatewaySettings
from keryx.learning.settings import ScoreSettings
from keryx.memory.settings import MemorySettings
from keryx.monitor.settings import MonitorSettings
from keryx.settings import Settings

_PREFIX = "KERYX_"
_READ_ELSEWHERE = (
    "EMBEDDED_ADAPTER",
    "EMBEDDED_MODEL",
    "EMBEDDED_SLOTS",
    "EMBEDDED_THREADS",
    "FAULT",
)
_FEATURES = (ApiSettings, EmbeddingSettings, MemorySettings, MonitorSettings, ScoreSettings)


def known_variables() -> list[str]:
    fields = [
        f"{kind.model_config['env_prefix']}{name.upper()}"
        for kind in (Settings, GatewaySettings, *_FEATURES)
        for name in kind.model_fields
    ]
    return [*fields, *(f"{_PREFIX}{name}" for name in _READ_ELSEWHERE)]


def check_settings(load: Callable[[], Settings]) -> tuple[Settings | None, list[Finding]]:
    """A variable with a wrong value is unset in this process, so that the other checks can run."""
    findings = _mistyped_variables()
    for feature in _FEATURES:
        try:
            feature.load()
        except KeryxError as error:
            findings.append(problem("settings", f"{error} Correct it, or unset it."))
    while True:
        try:
            settings = load()
        except KeryxError as error:
            findings.append(problem("settings", f"{error} Correct it, or unset it."))
            named = [name for name in os.environ if str(error).startswith(f"{name.upper()}:")]
            if not named:
                return None, findings
            for name in named:
                del os.environ[name]
        else:
            return settings, findings or [ok("settings", "Every KERYX_* variable is valid.")]


def _mistyped_variables() -> list[Finding]:
    known = [variable.removeprefix(_PREFIX) for variable in known_variables()]
    findings = []
    for variable in sorted(name for name in os.environ if name.startswith(_PREFIX)):
        name = variable.removeprefix(_PREFIX).upper()
        if name not in known and not name.startswith("KAFKA_"):  # librdkafka checks its own
            # Compared without the prefix, which would make every two names look alike.
            hint = did_you_mean(name, known).replace(" '", f" '{_PREFIX}") or " Unset it."
            findings.append(
                problem("settings", f"{variable} is no setting, so it is ignored.{hint}")
            )
    return findings


def app_roles(app: str | None) -> list[str]:
    """The roles that the app's nodes have. The default agent has only standard ones."""
    return _load(app)[1] if app else []


def check_app(app: str | None) -> tuple[list[str], Finding]:
    if app is None:
        return [], ok("app", "No app is set, so workers offer the default agent.")
    try:
        targets, roles = _load(app)
    except KeryxError as error:
        return [], problem("app", str(error))
    return roles, ok("app", f"{app} offers {listed(t.replace(':', ' ', 1) for t in targets)}.")


def _load(app: str) -> tuple[list[str], list[str]]:
    from keryx.app import load_programs  # imports LangGraph, which takes seconds

    programs = load_programs(app)
    roles = (role for program in programs.values() for role in program.offer.roles)
    sendable = [target for target in programs if target.startswith(("agent:", "graph:"))]
    return sendable, list(dict.fromkeys(roles))


def check_embedded(settings: Settings) -> Finding:
    from keryx.embedded.model.source import ModelSource

    home = settings.home.expanduser().absolute()
    nearest = next(folder for folder in (home, *home.parents) if os.path.exists(folder))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        advice = "Set KERYX_HOME to a folder of your own."
        return problem("embedded", f"The embedded stack cannot write to {home}. {advice}")
    try:
        ModelSource.configured()
    except KeryxError as error:
        return problem("embedded", str(error))
    return ok(
        "embedded",
        "No servers are set, and no `keryx dev` is running. "
        f"It and `keryx run` start their own, in {home}.",
    )

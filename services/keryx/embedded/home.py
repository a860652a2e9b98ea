"""The files under KERYX_HOME, among them the locks by which commands share one stack."""

from pathlib import Path

from keryx.embedded.files import write_private


class Home:
    def __init__(self, path: Path) -> None:
        self.path = Path(path).expanduser().absolute()
        self.env = self.path / "env"
        self.postgres = self.path / "postgres"
        self.loras = self.path / "loras"
        self.logs = self.path / "logs"
        self.run = self.path / "run"
        # Taken in turn, to join, to leave, or to decide that the stack should stop.
        self.gate = self.run / "gate.lock"
        # Shared by every attached command.
        self.users = self.run / "users.lock"
        # Held by the supervisor from its birth to its death.
        self.supervisor = self.run / "supervisor.lock"
        # Written once the servers are up, and held for as long as they are.
        self.addresses = self.run / "addresses.json"
        self.failure = self.run / "failure"
        self.model_wanted = self.run / "model-wanted"

    def log(self, server: str) -> Path:
        return self.logs / f"{server}.log"

    def create(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        for private in (self.run, self.logs):
            private.mkdir(mode=0o700, exist_ok=True)
        ignore = self.path / ".gitignore"
        if not ignore.exists():
            # By name, not `*`: KERYX_HOME may be a folder that holds other things.
            write_private(ignore, "/.gitignore\n/.env.*\n/env\n/logs/\n/postgres/\n/run/\n")

    def forget_last_stack(self) -> None:
        for stale in (self.env, self.addresses, self.failure, self.model_wanted):
            stale.unlink(missing_ok=True)
        for log in (*self.logs.glob("*.log"), *self.postgres.glob("*.log")):
            log.replace(log.with_suffix(".log.1"))

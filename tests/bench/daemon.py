"""Third-party servers on loopback, each with an empty environment and a home folder that is thrown away."""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tests.helpers import web
from tests.helpers.lab import CACHE, ROOT, Service


class Daemon(Service):
    def __init__(self, home: Path) -> None:
        super().__init__(home, "daemon")
        self.home, self.port = home, web.unused_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self, command: Sequence[object], env: Mapping[str, str] | None = None) -> None:
        own = {"HOME": str(self.home), "TMPDIR": str(self.home), **(env or {})}
        with self.stderr.open("w") as log:
            self.process = subprocess.Popen(
                [*map(str, command)], stdout=log, stderr=log, cwd=self.home, env=own, start_new_session=True
            )

    def kill(self) -> None:
        """Ends its children too."""
        if self.alive:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


@contextlib.contextmanager
def scratch_daemon() -> Iterator[Daemon]:
    with tempfile.TemporaryDirectory() as home:
        daemon = Daemon(Path(home))
        try:
            yield daemon
        finally:
            daemon.kill()


def install(*peers: str) -> Path:
    """Installs what is missing of nginx, wrk and these peers. Returns the folder of the peers' environments."""
    subprocess.run([ROOT / "scripts" / "install-peers.sh", *peers], check=True)
    return CACHE.expanduser().absolute() / "peers"

"""Take a replica out of the load balancer and put it back, by the user's commands."""

import os
import subprocess
import tempfile
import time
from dataclasses import dataclass

from topstitch.deploy.programs import last_lines
from topstitch.deploy.rollout.replicas import Replica
from topstitch.errors import CheckError, OutsideError
from topstitch.serving.checks.probe import requests_in_flight
from topstitch.serving.client.endpoint import Endpoint

# A request that is still on its way, or being tokenised, is not in the gauges yet.
QUIET_SECONDS = 1.0
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Traffic:
    """Drains and undrains replicas, and waits for their requests to end."""

    drain_command: str  # Both are empty for a server with no load balancer.
    undrain_command: str
    timeout: float
    delay: float | None  # A fixed wait in seconds, used instead of polling /metrics.
    allow_downtime: bool = False

    def drain(self, replica: Replica) -> None:
        """Run the user's command that takes a replica out of the load balancer."""
        self._run("drain", self.drain_command, replica)

    def undrain(self, replica: Replica) -> None:
        """Run the user's command that puts a replica back into the load balancer."""
        self._run("undrain", self.undrain_command, replica)

    def wait_until_idle(self, endpoint: Endpoint) -> None:
        """Wait until /metrics shows no request for a second, or sleep for the fixed delay."""
        if self.delay is not None:
            time.sleep(self.delay)
            return
        last_busy = time.monotonic()
        deadline = last_busy + self.timeout
        while True:
            count, now = requests_in_flight(endpoint), time.monotonic()
            if count == 0 and now - last_busy >= QUIET_SECONDS:
                return
            if count != 0:
                last_busy = now
                if now > deadline:
                    seen = f"{count} still in flight" if count else "/metrics does not answer"
                    raise CheckError(
                        f"requests did not end within {self.timeout:g} s: {seen}",
                        "Check that the drain command works, or raise --drain-timeout."
                        if self.drain_command
                        else "Stop new requests with --drain, or cut them with --drain-delay 0.",
                    )
            time.sleep(_POLL_SECONDS)

    def _run(self, role: str, command: str, replica: Replica) -> None:
        """Run the user's drain or undrain command in a shell, and raise if it fails.

        The command is never shown, since it may hold the load balancer's password.
        """
        if not command:
            return
        variables = {
            "TOPSTITCH_SERVICE": replica.service,
            "TOPSTITCH_CONTAINER": replica.container,
            "TOPSTITCH_URL": replica.endpoint.url if replica.endpoint else "",
        }
        # Not a pipe, which a daemon that the command starts would hold open.
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            try:
                code = subprocess.call(
                    command,
                    shell=True,
                    env={**os.environ, **variables},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    timeout=self.timeout,
                )
            except subprocess.TimeoutExpired:
                code = None
            if code != 0:
                log.seek(0)
                how = f"exited with code {code}" if code else f"ran past {self.timeout:g} s"
                raise OutsideError(
                    f"the {role} command for {replica.service} {how}{last_lines(log.read())}",
                    "Mend it, and run the rollout again.",
                )

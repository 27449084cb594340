"""The supervisor's handle on a child process."""

from __future__ import annotations

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..protocol import Failure
from ..shared.json_types import Json


class Budget:
    """The time that one variant may still spend. Waiting for other variants costs it nothing."""

    def __init__(self, seconds: float | None) -> None:
        self.limit_s, self.spent_s = seconds, 0.0

    def left_s(self) -> float | None:
        return None if self.limit_s is None else max(0.0, self.limit_s - self.spent_s)


class Child:
    """Between commands the process is stopped, so that its spinning threads cannot disturb another's turn."""

    def __init__(self, folder: Path, variant: Mapping[str, Any], budget: Budget) -> None:
        env = {**os.environ, **variant.get("env", {})}
        if variant.get("library"):
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [variant["library"], env.get("PYTHONPATH")]))
        self._budget = budget
        self._log = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        (their_commands, commands), (self._replies, their_replies) = os.pipe(), os.pipe()
        self._commands = open(commands, "wb")  # noqa: SIM115
        entry = str(Path(__file__).parents[1] / "__main__.py")
        self._process = subprocess.Popen(
            [sys.executable, entry, "--child", str(their_commands), str(their_replies)],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            pass_fds=(their_commands, their_replies),
            env=env,
        )
        os.close(their_commands)
        os.close(their_replies)
        self.pid = self._process.pid

    def send(self, command: str, **arguments: Any) -> None:
        self._process.send_signal(signal.SIGCONT)
        # A dead child is reported by `receive`.
        with suppress(BrokenPipeError):
            self._commands.write(json.dumps([command, arguments]).encode() + b"\n")
            self._commands.flush()

    def receive(self) -> Json:
        chunks = [b""]
        while not chunks[-1].endswith(b"\n"):
            started = time.monotonic()
            ready = self._budget.left_s() != 0 and select.select([self._replies], [], [], self._budget.left_s())[0]
            self._budget.spent_s += time.monotonic() - started
            if not ready:
                raise Failure(
                    f"The run passed its timeout of {self._budget.limit_s:g} s and was stopped. "
                    "Raise `timeout`, or lower `seconds` or `rounds`."
                )
            chunks.append(os.read(self._replies, 1 << 20))
            if not chunks[-1]:
                raise Failure(self._exit_reason())
        self._process.send_signal(signal.SIGSTOP)
        reply: Json = json.loads(b"".join(chunks))
        if "failure" in reply:
            raise Failure(reply["failure"])
        return reply

    def ask(self, command: str, **arguments: Any) -> Json:
        self.send(command, **arguments)
        return self.receive()

    def _exit_reason(self) -> str:
        status = self._process.wait()
        if status == -signal.SIGTERM:
            # A scheduler that ends the job will end this process too, and knows better why.
            time.sleep(2)
        if status == -signal.SIGKILL:
            return (
                "The worker was killed (SIGKILL), which is what the system does when memory runs out. "
                "Pass a smaller `batch` or `shapes`, or free some memory."
            )
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 600))
        last_words = self._log.read().decode(errors="replace").strip()
        if "No module named 'numpy'" in last_words:
            return f"numpy cannot be imported, so there is no runtime. Run `{sys.executable} -m pip install openvino`."
        how = f"{signal.Signals(-status).name}" if status < 0 else f"exit status {status}"
        return (
            f"The worker crashed ({how}). Pass real inputs as `data`, try another `device` or `precision`, leave out "
            "`config`, `env` and `extensions`, or find the layer with `cut_at`."
            f"{' Its last output: ' + last_words if last_words else ''}"
        )

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        os.close(self._replies)
        self._log.close()
        with suppress(BrokenPipeError):
            self._commands.close()

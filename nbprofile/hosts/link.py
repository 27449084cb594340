"""Calls the agent's functions on an SSH host, over one channel. It needs no SFTP, and any login shell."""

import json
import shlex
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import paramiko

from ..record.errors import Error
from . import agent
from .faults import Fault, Unreachable
from .registry import Machine
from .shell import LocalChannel
from .ssh import Connection

ANSWER_TIMEOUT_S = 20
_START_TIMEOUT_S = 60
_MOST_REPLY = 64 << 20
# Every shell, csh and fish too, reads this alike. What differs between them comes on standard input.
_BOOT = """sh -c 'IFS= read -r line && eval "$line"'"""
_NO_SETUP, _NO_PYTHON = 91, 92
_PYTHONS = ("python3", *(f"python3.{minor}" for minor in range(14, 8, -1)), "python")


def _word(path: str) -> str:
    return f'"$HOME"/{shlex.quote(path[2:])}' if path.startswith("~/") else shlex.quote(path)


def _boot_line(machine: Machine, source_bytes: int) -> bytes:
    script = "".join(f"{{ {line}\n}} </dev/null >&2 || exit {_NO_SETUP}\n" for line in machine.setup)
    recent = shlex.quote("import sys; sys.exit(sys.version_info < (3, 9))")
    # Nothing in the home folder may stand in for a module of the agent.
    load = shlex.quote(f"import sys; sys.path[:] = filter(None, sys.path); exec(sys.stdin.buffer.read({source_bytes}))")
    candidates = _word(machine.python) if machine.python else " ".join(_PYTHONS)
    script += f'for p in {candidates}; do "$p" -S -c {recent} </dev/null >/dev/null 2>&1 && exec "$p" -c {load}; done\n'
    script += f"exit {_NO_PYTHON}\n"
    # `module` and `source` exist only in a login bash.
    shell = 'command -v bash >/dev/null && exec bash -lc "$s"; ' if machine.setup else ""
    escaped = script.replace("\\", "\\\\").replace("\n", "\\n")
    return f's=$(printf %b {shlex.quote(escaped)}); {shell}eval "$s"\n'.encode()


class Link:
    """It connects when it is first used, and again after a loss."""

    def __init__(self, machine: Machine) -> None:
        self._machine, self._lock = machine, threading.RLock()
        self._connection: Connection | None = None
        self._channel: paramiko.Channel | None = None

    def connect(self) -> Connection:
        with self._lock:
            if not (self._connection and self._connection.transport.is_active()):
                self.close()
                machine = self._machine
                self._connection = Connection(machine.target, machine.key, machine.jump, machine.fingerprint)
            return self._connection

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            elif self._channel:
                self._channel.close()
            self._connection = self._channel = None

    def _read_until(self, channel: paramiko.Channel, end: bytes) -> bytes:
        received = bytearray()
        while not received.endswith(end):
            chunk = channel.recv(1 << 20)
            if not chunk or len(received) > _MOST_REPLY:
                raise EOFError
            received += chunk
        return bytes(received)

    def _why_no_agent(self, channel: paramiko.Channel) -> Error:
        channel.status_event.wait(5)
        name, status = self._machine.name, channel.exit_status
        said = (
            channel.recv_stderr(1 << 20).decode(errors="replace").strip()[-400:] if channel.recv_stderr_ready() else ""
        )
        if status == _NO_PYTHON:
            missing = (
                f"{self._machine.python} on {name} is missing, or older than"
                if self._machine.python
                else f"{name} has nothing as new as"
            )
            remedy = "Pass the path of a newer one as `--python`, or a line that loads one as `--setup`."
            return Fault("Python", f"{missing} Python 3.9.", remedy)
        if status == _NO_SETUP:
            return Fault(
                "Python", f"A set-up line failed on {name}: {said or 'it printed nothing'}.", "Correct `--setup`."
            )
        return Fault(
            "Python",
            f"The account on {name} did not run our command (exit status {status}): {said or 'it printed nothing'}.",
            "Check that `ssh HOST python3 -V` works, and that no login script exits or waits for input.",
        )

    def _open_channel(self) -> Any:
        if self._machine.target == "local":
            return LocalChannel(_BOOT)
        transport = self.connect().transport
        channel = transport.open_session(timeout=ANSWER_TIMEOUT_S)
        # paramiko waits for the server's yes without a limit.
        watchdog = threading.Timer(ANSWER_TIMEOUT_S, transport.close)
        watchdog.start()
        try:
            channel.exec_command(_BOOT)
        finally:
            watchdog.cancel()
        return channel

    def _is_connected(self) -> bool:
        return self._machine.target == "local" or bool(self._connection and self._connection.transport.is_active())

    def _agent(self) -> paramiko.Channel:
        if self._channel is None or self._channel.closed or not self._is_connected():
            source, channel = Path(agent.__file__).read_bytes(), self._open_channel()
            channel.settimeout(_START_TIMEOUT_S)
            try:
                channel.sendall(_boot_line(self._machine, len(source)) + source)
                self._read_until(channel, agent.READY)
            except (EOFError, OSError):
                if self._is_connected() and (channel.eof_received or channel.closed):
                    raise self._why_no_agent(channel) from None
                raise
            self._channel = channel
        return self._channel

    def call(
        self,
        function: str,
        arguments: dict[str, Any],
        content: tuple[int, Iterable[bytes]] | None = None,
        timeout_s: float = ANSWER_TIMEOUT_S,
    ) -> Any:
        name = self._machine.name
        with self._lock:
            try:
                channel = self._agent()
                channel.settimeout(timeout_s)
                channel.sendall(json.dumps([function, arguments, content and content[0]]).encode() + b"\n")
                for chunk in content[1] if content else ():
                    channel.sendall(chunk)
                reply = json.loads(self._read_until(channel, b"\n"))
                if "error" not in reply:
                    return reply["result"]
            except (OSError, EOFError, paramiko.SSHException) as error:
                self.close()
                if isinstance(error, TimeoutError):
                    raise Unreachable(f"{name} stopped answering.", timed_out=True) from None
                raise Unreachable(f"The connection to {name} was lost.") from None
            except (ValueError, TypeError, KeyError, RecursionError):
                self.close()
                raise Error(
                    f"{name} sent an answer that cannot be read. Check what its login scripts leave running."
                ) from None
            except BaseException:
                # The agent is in the middle of a request. The login can stay.
                if self._channel:
                    self._channel.close()
                raise
        if reply.get("disk_full"):
            raise disk_full(self._machine)
        raise Fault("disk", f"On {name}: {reply['error']}.", "Try again, or add the machine with another `--dir`.")


def disk_full(machine: Machine) -> Fault:
    return Fault(
        "disk", f"The disk of {machine.dir} on {machine.name} is full.", "Free some space, or pass another `--dir`."
    )

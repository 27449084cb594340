"""Logs in with what the user has: keys, the agent, passwords and one-time codes. Nothing that is typed is kept."""

import os
import socket
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from queue import Empty, Queue

import paramiko
from paramiko.agent import AgentSSH

from ..record import console
from .faults import Fault, Unreachable
from .sshconfig import Endpoint

_TRIES = 3


class _Agent(AgentSSH):
    """paramiko's own can only use $SSH_AUTH_SOCK, and not IdentityAgent."""

    def __init__(self, path: str | None) -> None:
        super().__init__()
        if path:
            connection = socket.socket(socket.AF_UNIX)
            connection.settimeout(60)
            try:
                connection.connect(path)
                self._connect(connection)  # type: ignore[attr-defined]
            except (OSError, paramiko.SSHException):
                connection.close()

    def close(self) -> None:
        self._close()  # type: ignore[attr-defined]


def _read_key(path: str, passphrase: str | None) -> paramiko.PKey | None:
    """None if it is no key, or the passphrase is wrong: paramiko cannot tell the two apart."""
    for kind in (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey):
        try:
            key = kind.from_private_key_file(path, passphrase)
        except paramiko.PasswordRequiredException:
            raise
        except (paramiko.SSHException, ValueError, IndexError, OSError):
            continue
        with suppress(OSError, ValueError):
            key.load_certificate(f"{path}-cert.pub")
        return key
    return None


def _public_half(path: str) -> str:
    with (
        suppress(OSError, IndexError),
        open(path if path.endswith(".pub") else f"{path}.pub", errors="replace") as file,
    ):
        return file.read().split()[1]
    return ""


class _Login:
    def __init__(self, transport: paramiko.Transport, endpoint: Endpoint, agent: _Agent) -> None:
        self._transport, self._endpoint, self._agent = transport, endpoint, agent
        self._keys = self._each_key()
        self._tries = {"keyboard-interactive": 0, "password": 0}
        self.notes: list[str] = []

    def _unlock(self, path: str) -> paramiko.PKey | None:
        for number in range(_TRIES):
            passphrase = console.ask(f"{'That was wrong. ' if number else ''}Passphrase for {path}: ", secret=True)
            if not passphrase:
                self.notes.append(f"{path} needs a passphrase, and none was typed")
                return None
            if key := _read_key(path, passphrase):
                return key
        self.notes.append(f"the passphrase for {path} was wrong")
        return None

    def _each_key(self) -> Iterator[tuple[str, paramiko.PKey]]:
        """Those that need no typing come first."""
        paths, locked = [path for path in self._endpoint.keys if os.path.exists(path)], []
        in_agent = {key.get_base64(): key for key in self._agent.get_keys()}
        for path in paths:
            try:
                key = in_agent.pop(_public_half(path), None) or _read_key(path, None)
            except paramiko.PasswordRequiredException:
                locked.append(path)
                continue
            if key:
                yield path, key
            else:
                self.notes.append(f"{path} is not a private key that can be read")
        if not self._endpoint.only_these_keys:
            yield from (("a key of the agent", key) for key in in_agent.values())
        for path in locked:
            if key := self._unlock(path):
                yield path, key

    def _answer(self, title: str, instructions: str, questions: Sequence[tuple[str, bool]]) -> list[str]:
        return [console.ask(f"({self._endpoint}) {text}", secret=not echo) or "" for text, echo in questions]

    def _converse(self) -> list[str]:
        """paramiko would ask from its own thread, where a notebook cannot show a prompt."""
        mail: Queue[tuple[tuple[str, str, Sequence[tuple[str, bool]]], Future[list[str]]] | None] = Queue()

        def relay(*question: object) -> list[str]:
            answer: Future[list[str]] = Future()
            mail.put((question, answer))  # type: ignore[arg-type]
            return answer.result()

        pool = ThreadPoolExecutor(1)
        self._transport.auth_timeout = None  # type: ignore[assignment]
        outcome = pool.submit(self._transport.auth_interactive, self._endpoint.user, relay)
        outcome.add_done_callback(lambda _: mail.put(None))
        pool.shutdown(wait=False)
        while letter := mail.get(timeout=60):
            try:
                letter[1].set_result(self._answer(*letter[0]))
            finally:
                letter[1].cancel()
        return list(outcome.result())

    def attempt(self, methods: Sequence[str]) -> Sequence[str] | None:
        """Try one more thing. Returns the methods that may follow, or None when nothing is left to try."""
        user = self._endpoint.user
        if "publickey" in methods and (found := next(self._keys, None)):
            try:
                return self._transport.auth_publickey(user, found[1])
            except paramiko.AuthenticationException:
                self.notes.append(f"{found[0]} was refused")
                return methods
        for method, tries in self._tries.items():
            if method in methods and tries < _TRIES and console.can_ask():
                self._tries[method] += 1
                try:
                    if method != "password":
                        return self._converse()
                    password = console.ask(f"Password for {self._endpoint}: ", secret=True) or ""
                    return self._transport.auth_password(user, password, fallback=False)
                except paramiko.AuthenticationException:
                    self.notes.append("the password or code was refused")
                    return methods
        if set(self._tries) & set(methods) and not console.can_ask():
            self.notes.append("there is no terminal or notebook to ask for a password or code in")
        return None


def log_in(transport: paramiko.Transport, endpoint: Endpoint) -> None:
    with closing(_Agent(endpoint.agent)) as agent:
        login = _Login(transport, endpoint, agent)
        methods: Sequence[str] | None = []
        try:
            try:
                transport.auth_none(endpoint.user)
            except paramiko.BadAuthenticationType as refusal:
                methods = refusal.allowed_types
            while methods and not transport.is_authenticated():
                methods = login.attempt(methods)
        except (paramiko.SSHException, EOFError, OSError, Empty):
            if not login.notes:
                raise Unreachable(f"{endpoint} stopped answering during the login.") from None
    if not transport.is_authenticated():
        raise Fault(
            "log in",
            f"Cannot log in as {endpoint}: {'; '.join(dict.fromkeys(login.notes)) or 'no key was found'}.",
            "Check the user name, pass the right private key as `--key`, or load it with `ssh-add`.",
        )

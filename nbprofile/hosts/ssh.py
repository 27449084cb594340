"""An SSH connection, direct, through jump hosts or through a ProxyCommand."""

import dataclasses
import logging
import socket
import subprocess
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import paramiko

from ..record import console
from . import hostkeys, login, sshconfig
from .faults import Fault, Unreachable
from .sshconfig import Endpoint

CONNECT_TIMEOUT_S = 10
_KEEPALIVE_S = 30
_MOST_HOPS = 8
# It authenticates as it encrypts, and so uploads much faster than paramiko's first choice.
_FAST_CIPHER = "aes128-gcm@openssh.com"

# Without a handler, paramiko prints tracebacks for errors that we explain.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


def _kind(algorithm: str) -> str:
    """The type of key that a host key algorithm uses."""
    return "ssh-rsa" if algorithm.startswith("rsa-sha2") else algorithm


class Connection:
    def __init__(self, target: str, key: str | None, jump: str | None, fingerprints: Sequence[str]) -> None:
        self._key, self._fingerprints = key, fingerprints
        self.endpoint = sshconfig.resolve(target)
        if key:
            self.endpoint = dataclasses.replace(self.endpoint, keys=(key,), only_these_keys=True)
        with ExitStack() as self._resources:
            self.transport = self._open(self.endpoint, jump or self.endpoint.jump, 0)
            self._resources = self._resources.pop_all()

    @property
    def fingerprint(self) -> str:
        return hostkeys.fingerprint(self.transport.get_remote_server_key().asbytes())

    def close(self) -> None:
        self._resources.close()

    def _proxy(self, command: str) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                ["sh", "-c", f"exec {command}"],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        self._resources.callback(process.wait)
        self._resources.callback(process.kill)
        return ours

    def _dial(self, endpoint: Endpoint, via: paramiko.Transport | None) -> Any:
        address = f"{endpoint.host}:{endpoint.port}"
        try:
            if via:
                return via.open_channel(
                    "direct-tcpip", (endpoint.host, endpoint.port), ("", 0), timeout=CONNECT_TIMEOUT_S
                )
            if endpoint.proxy_command:
                return self._proxy(endpoint.proxy_command)
            connection = socket.create_connection((endpoint.host, endpoint.port), CONNECT_TIMEOUT_S)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return connection
        except socket.gaierror:
            raise Unreachable(
                f"There is no host called {endpoint.host}.", "Check its spelling, and your VPN."
            ) from None
        except ConnectionRefusedError:
            raise Unreachable(
                f"{address} refused the connection.", "Check the port, and that sshd runs there."
            ) from None
        except TimeoutError:
            raise Unreachable(f"{address} did not answer within {CONNECT_TIMEOUT_S} s.", timed_out=True) from None
        except (OSError, EOFError, paramiko.SSHException) as error:
            raise Unreachable(f"Cannot reach {address}{' from the jump host' if via else ''}: {error}.") from None

    def _handshake(self, endpoint: Endpoint, via: paramiko.Transport | None, seen: Sequence[str]) -> paramiko.Transport:
        transport = paramiko.Transport(self._dial(endpoint, via))
        self._resources.callback(transport.close)
        options, known = transport.get_security_options(), {entry.kind for entry in hostkeys.entries(endpoint)}
        # A host has several keys, and must show one that we know.
        plain = [name for name in options.key_types if _kind(name) not in seen]
        options.key_types = sorted(plain, key=lambda name: _kind(name) not in known)
        options.ciphers = sorted(options.ciphers, key=lambda name: name != _FAST_CIPHER)
        transport.banner_timeout = transport.handshake_timeout = CONNECT_TIMEOUT_S
        started = time.monotonic()
        try:
            transport.start_client(timeout=CONNECT_TIMEOUT_S)
            transport.get_remote_server_key()
        except (paramiko.SSHException, EOFError, OSError):
            timed_out = time.monotonic() - started >= CONNECT_TIMEOUT_S
            how = f"within {CONNECT_TIMEOUT_S} s" if timed_out else "and closed the connection"
            raise Unreachable(
                f"{endpoint.host}:{endpoint.port} did not answer as an SSH server {how}.",
                f"Check the port{' and the ProxyCommand' if endpoint.proxy_command else ''}, and try again: "
                "it may be overloaded.",
                timed_out=timed_out,
            ) from None
        return transport

    def _verified(self, endpoint: Endpoint, via: paramiko.Transport | None, may_ask: bool) -> paramiko.Transport:
        seen: list[str] = []
        refusal = None
        while True:
            try:
                transport = self._handshake(endpoint, via, seen)
            except Unreachable:
                if refusal:
                    raise refusal from None
                raise
            key = transport.get_remote_server_key()
            try:
                hostkeys.verify(endpoint, key.get_name(), key.asbytes(), self._fingerprints, may_ask)
                return transport
            except hostkeys.NotAccepted as error:
                if may_ask:
                    raise
                # The fingerprint may be that of another of the host's keys.
                transport.close()
                refusal = refusal or error
                seen.append(key.get_name())

    def _open(self, endpoint: Endpoint, jumps: str | None, depth: int) -> paramiko.Transport:
        if depth > _MOST_HOPS:
            raise Fault("reach", "The jump hosts lead in a circle.", "Correct ProxyJump in ~/.ssh/config.")
        via = None
        if jumps:
            earlier, _, last = jumps.rpartition(",")
            hop = sshconfig.resolve(last.strip())
            hop = dataclasses.replace(hop, keys=(*([self._key] if self._key else []), *hop.keys))
            via = self._open(hop, earlier or hop.jump, depth + 1)
        may_ask = not self._fingerprints or (depth > 0 and console.can_ask())
        transport = self._verified(endpoint, via, may_ask)
        login.log_in(transport, endpoint)
        transport.set_keepalive(_KEEPALIVE_S)
        return transport

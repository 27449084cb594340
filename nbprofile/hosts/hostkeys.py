"""Decides whether a host is the one that it claims to be.

paramiko's own reader rejects a whole known_hosts file over one @cert-authority line, and matches no wildcards.
"""

import base64
import hashlib
import hmac
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..record import console, files
from .faults import Fault
from .sshconfig import Endpoint


class Entry(NamedTuple):
    revoked: bool
    kind: str
    key: str
    file: str


class NotAccepted(Fault):
    """The key is unknown, and is none of those whose fingerprints were given."""


def _our_file() -> Path:
    """The user's own known_hosts is only read."""
    return files.home() / "known_hosts"


def fingerprint(key: bytes) -> str:
    return "SHA256:" + base64.b64encode(hashlib.sha256(key).digest()).decode().rstrip("=")


def _matches(patterns: str, name: str) -> bool:
    if patterns.startswith("|1|"):
        with suppress(ValueError):
            salt, digest = map(base64.b64decode, patterns[3:].split("|"))
            return hmac.compare_digest(hmac.digest(salt, name.encode(), "sha1"), digest)
        return False
    hits = [
        pattern
        for pattern in patterns.lower().split(",")
        if re.fullmatch(re.escape(pattern.removeprefix("!")).replace(r"\*", ".*").replace(r"\?", "."), name)
    ]
    return bool(hits) and not any(pattern.startswith("!") for pattern in hits)


def entries(endpoint: Endpoint) -> Iterator[Entry]:
    for file in (*endpoint.known_hosts, str(_our_file())):
        try:
            lines = Path(file).read_text(encoding="utf-8-sig", errors="replace").splitlines()
        except OSError:
            continue
        for words in map(str.split, lines):
            marker = words.pop(0) if words and words[0].startswith("@") else None
            if len(words) >= 3 and marker in (None, "@revoked") and _matches(words[0], endpoint.known_as.lower()):
                yield Entry(marker == "@revoked", words[1], words[2], file)


def verify(endpoint: Endpoint, kind: str, key: bytes, accepted: Sequence[str], may_ask: bool) -> None:
    """Returns if the key is known, has one of the `accepted` fingerprints, or gets the user's yes."""
    text, shown, known = base64.b64encode(key).decode(), fingerprint(key), list(entries(endpoint))
    if any(entry.revoked and entry.key == text for entry in known):
        raise Fault("host key", f"The host key of {endpoint.known_as} ({shown}) is revoked.", "Ask its administrator.")
    known = [entry for entry in known if not entry.revoked]
    if any(entry.key == text for entry in known):
        return
    if known:
        raise Fault(
            "host key",
            f"The host key of {endpoint.known_as} has changed to {shown}, so someone may be posing as it.",
            "If its administrator confirms the new key, remove the old one: "
            f"`ssh-keygen -R {shlex.quote(endpoint.known_as)} -f {shlex.quote(known[0].file)}`.",
        )
    if shown not in accepted:
        question = f"{endpoint.known_as} is a new host. Its {kind} key is {shown}.\nType yes to trust it: "
        if not may_ask or (console.ask(question, secret=False) or "").strip().lower() != "yes":
            raise NotAccepted(
                "host key",
                f"The host key of {endpoint.known_as} is {shown}, which is "
                f"{'not the fingerprint given' if accepted else 'unknown and was not accepted'}.",
                f"If its administrator confirms it, add the machine with `--fingerprint {shown}`.",
            )
    files.folder("machines")
    with files.writing(_our_file()), _our_file().open("a") as file:
        print(endpoint.known_as.lower(), kind, text, file=file)

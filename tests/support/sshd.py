"""A real OpenSSH server on loopback, behind a relay that can count, delay, cut and freeze its connections."""

import contextlib
import getpass
import os
import queue
import shlex
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

SSHD = "/usr/sbin/sshd"
ACCOUNT, UID = "bare", 4321
_CONFIG = """
HostKey {folder}/host
HostKey {folder}/host_ecdsa
AuthorizedKeysFile {folder}/id.pub
AllowUsers {user}
StrictModes no
UsePAM no
PasswordAuthentication no
KbdInteractiveAuthentication no
PermitUserRC no
PermitOpen 127.0.0.1:*
SetEnv HOME={folder}/home
"""


def make_key(path, passphrase="", kind="ed25519"):
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-a", "2", "-f", path], check=True)
    return path


def fingerprint_of(path):
    return subprocess.run(["ssh-keygen", "-lf", path], capture_output=True, text=True, check=True).stdout.split()[1]


class Server:
    """It has no SFTP unless `config` adds it.

    With `shell`, one logs in to an account without root or network, which exists only in the server's own namespaces.
    `prelude` runs there first. Both need root.
    """

    def __init__(self, config="", shell=None, password=None, prelude=""):
        # Another account must be able to enter it, which pytest's own folders do not allow.
        self.folder = Path(tempfile.mkdtemp(prefix="nbprofile-sshd-"))
        self.folder.chmod(0o755)
        self.home, self.user = self.folder / "home", ACCOUNT if shell else getpass.getuser()
        self.home.mkdir()
        self.key = make_key(self.folder / "id")
        self.fingerprint = fingerprint_of(make_key(self.folder / "host"))
        make_key(self.folder / "host_ecdsa", kind="ecdsa")
        (self.folder / "config").write_text(config + _CONFIG.format(folder=self.folder, user=self.user))
        self._command = [SSHD, "-i", "-f", str(self.folder / "config"), "-E", str(self.folder / "log")]
        if os.getuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        if shell:
            self._isolate(shell, password, prelude)

        self.received = 0
        self.delay_s, self.cut_after, self.frozen, self.refusing = 0.0, None, False, False
        self._links = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.target = f"{self.user}@127.0.0.1:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _isolate(self, shell, password, prelude):
        hashed = "*"
        if password:
            hashed = subprocess.run(
                ["openssl", "passwd", "-6", password], capture_output=True, text=True
            ).stdout.strip()
        entries = {
            "passwd": f"{ACCOUNT}:x:{UID}:{UID}::{self.home}:{shell}",
            "shadow": f"{ACCOUNT}:{hashed}:19000::::::",
        }
        (self.folder / "passwd").write_text(f"{Path('/etc/passwd').read_text()}{entries['passwd']}\n")
        (self.folder / "shadow").write_text(f"{entries['shadow']}\n")
        os.chown(self.home, UID, UID)
        mounts = "".join(f"mount --bind {self.folder}/{name} /etc/{name}; " for name in entries)
        script = f"set -e; cd {self.folder}; {mounts}{prelude}\nexec {shlex.join(self._command)}"
        self._command = ["unshare", "--mount", "--net", "sh", "-c", script]

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                if self.refusing:
                    client.close()
                    continue
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                ours, theirs = socket.socketpair()
                with theirs:
                    process = subprocess.Popen(self._command, stdin=theirs, stdout=theirs)
                self._links += [client, ours]
                threading.Thread(target=process.wait, daemon=True).start()
                for source, sink in ((client, ours), (ours, client)):
                    waiting = queue.Queue()
                    threading.Thread(target=self._take, args=(source, waiting, source is client), daemon=True).start()
                    threading.Thread(target=self._give, args=(waiting, sink), daemon=True).start()

    def _take(self, source, waiting, inbound):
        with contextlib.suppress(OSError):
            while chunk := source.recv(1 << 18):
                self.received += len(chunk) * inbound
                if self.cut_after is not None and self.received > self.cut_after:
                    self.cut_after = None
                    self.cut()
                elif not self.frozen:
                    waiting.put((time.monotonic() + self.delay_s, chunk))
        waiting.put(None)

    @staticmethod
    def _give(waiting, sink):
        with contextlib.suppress(OSError):
            while item := waiting.get():
                if item[0] > time.monotonic():
                    time.sleep(max(0, item[0] - time.monotonic()))
                sink.sendall(item[1])
            sink.shutdown(socket.SHUT_RDWR)

    def cut(self):
        links, self._links = self._links, []
        for link in links:
            with contextlib.suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)

    def known_hosts_line(self, key="host"):
        return f"[127.0.0.1]:{self.port} {' '.join((self.folder / f'{key}.pub').read_text().split()[:2])}\n"

    def close(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
        shutil.rmtree(self.folder, ignore_errors=True)

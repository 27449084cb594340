"""A real OpenSSH server on loopback, behind a relay that can count, delay, cut, freeze and pause its connections."""

import contextlib
import getpass
import os
import queue
import re
import shlex
import shutil
import signal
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
    `prelude` runs there first. With `password`, that is the only way in, unless `config` says otherwise; the account's
    real password is not touched. All three need root.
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
        if password:
            # The first line for a keyword wins.
            config += "\nPasswordAuthentication yes\nPermitRootLogin yes\nAuthenticationMethods password\n"
        (self.folder / "config").write_text(config + _CONFIG.format(folder=self.folder, user=self.user))
        self._command = [SSHD, "-i", "-f", str(self.folder / "config"), "-E", str(self.folder / "log")]
        if os.getuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        if shell or password:
            self._isolate(shell, password, prelude)

        self.received = 0
        self.delay_s, self.cut_after, self.frozen, self.refusing = 0.0, None, False, False
        self._links, self._flowing = [], threading.Event()
        # Bound and not listening, it keeps the port ours while the server is stopped.
        self._port_holder = socket.socket()
        self._port_holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self._port_holder.bind(("127.0.0.1", 0))
        self.port, self._listener = self._port_holder.getsockname()[1], None
        self.target = f"{self.user}@127.0.0.1:{self.port}"
        self.start()

    def start(self):
        """Listen again after `stop`, on the same port."""
        self.resume()
        if not self._listener:
            self._listener = socket.create_server(("127.0.0.1", self.port), reuse_port=True)
            threading.Thread(target=self._accept, args=(self._listener,), daemon=True).start()

    def stop(self):
        """Close the port and every connection. Workers go on."""
        if listener := self._listener:
            self._listener = None
            listener.shutdown(socket.SHUT_RDWR)
            listener.close()
        self.cut()
        self.resume()

    def pause(self):
        """As if sshd got SIGSTOP: connections are accepted, and what is sent waits for `resume`."""
        self._flowing.clear()

    def resume(self):
        self._flowing.set()

    def end_grace_time(self):
        """Ring the alarm that sshd sets for its LoginGraceTime, and wait until the client can see the end."""
        self._newest.send_signal(signal.SIGALRM)
        self._newest.wait()
        time.sleep(0.3)

    def change_host_key(self):
        """As after a new installation."""
        for name in ("host", "host.pub", "host_ecdsa", "host_ecdsa.pub"):
            (self.folder / name).unlink()
        self.fingerprint = fingerprint_of(make_key(self.folder / "host"))
        make_key(self.folder / "host_ecdsa", kind="ecdsa")
        self.cut()

    def _logged(self, pattern):
        log = self.folder / "log"
        return len(re.findall(pattern, log.read_text(), re.MULTILINE)) if log.exists() else 0

    @property
    def logins(self):
        return self._logged("^Accepted ")

    @property
    def wrong_passwords(self):
        return self._logged("^Failed password |PAM: Authentication failure")

    def _isolate(self, shell, password, prelude):
        hashed = "*"
        if password:
            hashed = subprocess.run(
                ["openssl", "passwd", "-6", password], capture_output=True, text=True
            ).stdout.strip()
        (self.folder / "shadow").write_text(f"{self.user}:{hashed}:19000::::::\n")
        if shell:
            account = f"{ACCOUNT}:x:{UID}:{UID}::{self.home}:{shell}"
            (self.folder / "passwd").write_text(f"{Path('/etc/passwd').read_text()}{account}\n")
            os.chown(self.home, UID, UID)
        replaced = ["shadow", "passwd"] if shell else ["shadow"]
        mounts = "".join(f"mount --bind {self.folder}/{name} /etc/{name}; " for name in replaced)
        script = f"set -e; cd {self.folder}; {mounts}{prelude}\nexec {shlex.join(self._command)}"
        self._command = ["unshare", "--mount", *(["--net"] if shell else []), "sh", "-c", script]

    def _accept(self, listener):
        with contextlib.suppress(OSError):
            while True:
                client = listener.accept()[0]
                if self.refusing:
                    client.close()
                    continue
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                ours, theirs = socket.socketpair()
                with theirs:
                    process = subprocess.Popen(self._command, stdin=theirs, stdout=theirs, start_new_session=True)
                self._links += [client, ours]
                self._newest = process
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

    def _give(self, waiting, sink):
        with contextlib.suppress(OSError):
            while item := waiting.get():
                if item[0] > time.monotonic():
                    time.sleep(max(0, item[0] - time.monotonic()))
                self._flowing.wait()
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
        self.stop()
        self._port_holder.close()
        shutil.rmtree(self.folder, ignore_errors=True)

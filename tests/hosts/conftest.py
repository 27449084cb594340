import os
import sys

import pytest

from nbprofile.dispatch import inspection, plans
from nbprofile.hosts import cluster, host, registry
from tests.support import sshd
from tests.support.gated import Gated
from tests.support.running import need, need_root
from tests.support.slurm import slurm, slurm_folder  # noqa: F401


@pytest.fixture(autouse=True)
def dot_ssh(tmp_path, monkeypatch):
    """Nobody's real keys, agent or configuration take part."""
    folder = tmp_path / "me" / ".ssh"
    folder.mkdir(parents=True)
    for cache in ("UV_CACHE_DIR", "XDG_CONFIG_HOME"):
        default = "~/.cache/uv" if cache.startswith("UV") else "~/.config"
        monkeypatch.setenv(cache, os.environ.get(cache) or os.path.expanduser(default))
    monkeypatch.setenv("HOME", str(folder.parent))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    return folder


@pytest.fixture(autouse=True)
def no_machines_left():
    yield
    for entry in registry.entries():
        registry.forget(entry.machine.name)


@pytest.fixture(autouse=True)
def quick_polling(monkeypatch):
    """These schedulers have no other users to spare, and their files no NFS to wait for."""
    monkeypatch.setattr(cluster, "POLL_S", (0.05, 0.1))
    monkeypatch.setattr(cluster, "QUERY_S", (0.1, 0.3))
    monkeypatch.setattr(cluster, "LATE_FILES_S", (cluster.LATE_FILES_S[0], 0.1))


@pytest.fixture
def worker_in_place(monkeypatch):
    """Machines run the worker from this checkout, which saves packing, sending and compiling it for each test."""
    for module in (host, inspection):
        monkeypatch.setattr(module, "install_worker", lambda remote, progress: None)


@pytest.fixture
def no_peaks(monkeypatch):
    """A run then does not measure the device's peaks, which takes longer than a small model does."""
    monkeypatch.setattr(plans, "probes", dict)


@pytest.fixture
def serve():
    servers = []

    def start(**how):
        need(sshd.SSHD)
        if how.get("shell"):
            need_root()
        servers.append(sshd.Server(**how))
        return servers[-1]

    yield start
    for server in servers:
        server.close()


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def register():
    """Adds a server without checking it, which saves time. Its Python is ours, so nothing needs installing."""

    def add(server, name="lab", **settings):
        settings = {"key": server.key, "fingerprint": server.fingerprint, "python": sys.executable, **settings}
        machine = registry.make(name, server.target, settings)
        registry.save(registry.Entry(machine, "available"))
        return machine

    return add


@pytest.fixture
def lab(server, register):
    register(server)
    return server


@pytest.fixture
def how(server, tmp_path):
    """The settings of a machine for scripts that are not there to be timed, and so need not wait for this host."""
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nNBPROFILE_CAPTURE= exec {sys.executable} "$@"\n')
    python.chmod(0o700)
    return {"key": server.key, "fingerprint": server.fingerprint, "python": python}


@pytest.fixture
def box(server, register, how, empty_store, worker_in_place):
    """Such a machine, called "box"."""
    register(server, "box", **how)
    return server


@pytest.fixture
def no_survey(monkeypatch):
    """Adding a machine then ends before its devices are listed, which takes seconds."""
    monkeypatch.setattr(inspection, "_survey_steps", lambda host, progress: progress("listing devices", 1) or ())


@pytest.fixture
def gated(tmp_path):
    scripts = []

    def write(before=""):
        scripts.append(Gated(tmp_path / f"script-{len(scripts)}", before))
        return scripts[-1]

    yield write
    for script in scripts:
        script.gate.touch()


@pytest.fixture
def typing(monkeypatch):
    """Stands in for the user at the keyboard: takes the answers, and returns the questions as they are asked."""

    def answer(*answers):
        left, asked = list(answers), []
        monkeypatch.setattr("nbprofile.user.console.can_ask", lambda: True)
        monkeypatch.setattr("getpass.getpass", lambda question: asked.append(question) or left.pop(0))
        monkeypatch.setattr("builtins.input", lambda *_: asked.append("in the open") or left.pop(0))
        return asked

    return answer

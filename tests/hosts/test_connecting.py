"""Reaching a host, trusting it and logging in, against a real sshd."""

import os
import socket
import subprocess
import sys
from contextlib import closing

import pytest

import nbprofile
from nbprofile import Error, machines
from nbprofile.hosts import registry
from nbprofile.hosts.ssh import connection as ssh
from nbprofile.hosts.ssh import sshconfig
from nbprofile.hosts.ssh.connection import Connection
from nbprofile.user.action import user_action
from tests.support import sshd
from tests.support.running import files_holding, need, wait_for


def _whoami(target, key=None, jump=None, fingerprints=()):
    with user_action(), closing(Connection(target, key and str(key), jump, fingerprints)) as connection:
        return connection.transport.get_username()


def _failed(name):
    (row,) = machines.check(name).query("status == 'failed'").itertuples()
    assert row.remedy
    assert machines.list().set_index("name").loc[name, "state"] == "failed"
    return row.step, row.detail


def test_a_closed_port_fails_at_reach(lab):
    lab.close()
    assert _failed("lab") == ("reach", f"127.0.0.1:{lab.port} refused the connection.")


def test_a_host_that_accepts_and_hangs_fails_at_the_timeout(monkeypatch):
    monkeypatch.setattr(ssh, "CONNECT_TIMEOUT_S", 1)
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(Error, match="did not answer as an SSH server within 1 s"),
    ):
        machines.add("mute", f"me@127.0.0.1:{silent.getsockname()[1]}")
    assert machines.list()[["name", "state"]].values.tolist() == [["mute", "failed"]]


def test_a_wrong_key_fails_at_log_in(server, register, tmp_path):
    register(server, key=sshd.make_key(tmp_path / "other"))
    step, detail = _failed("lab")
    assert step == "log in"
    assert "other was refused" in detail
    assert machines.check("lab")["status"].tolist() == ["ok", "ok", "failed", *["skipped"] * 6]


def test_an_unknown_host_key_is_shown_and_needs_an_explicit_yes(server, typing, capsys):
    with pytest.raises(Error) as caught:
        _whoami(server.target, server.key)
    assert f"--fingerprint {server.fingerprint}" in str(caught.value)
    for answers in (["no"], [""], ["maybe"] * 3):
        typing(*answers)
        with pytest.raises(Error, match="was not accepted"):
            _whoami(server.target, server.key)
    asked = typing("yse", "Y")
    assert [_whoami(server.target, server.key) for _ in range(2)] == [server.user] * 2
    assert len(asked) == 2
    assert server.fingerprint in capsys.readouterr().err


def test_a_fingerprint_must_be_that_of_one_of_the_hosts_keys(server, typing):
    asked = typing("yes")
    with pytest.raises(Error, match="not the fingerprint given"):
        _whoami(server.target, server.key, fingerprints=[sshd.fingerprint_of(server.key)])
    assert _whoami(server.target, server.key, fingerprints=[sshd.fingerprint_of(server.folder / "host_ecdsa")])
    assert not asked


def test_a_known_host_must_match_the_fingerprint_too(serve, dot_ssh, typing):
    server, asked = serve(password="hunter2"), typing("hunter2")
    (dot_ssh / "known_hosts").write_text(server.known_hosts_line())
    with pytest.raises(Error, match="not the fingerprint given"):
        _whoami(server.target, fingerprints=[sshd.fingerprint_of(server.key)])
    assert not asked
    assert _whoami(server.target, fingerprints=[sshd.fingerprint_of(server.folder / "host_ecdsa")]) == server.user


def test_a_known_jump_host_must_match_its_fingerprint_and_needs_none(serve, dot_ssh, typing):
    gate, inner, asked = serve(password="hunter2"), serve(), typing(*["hunter2"] * 3)
    (dot_ssh / "known_hosts").write_text(gate.known_hosts_line() + inner.known_hosts_line())
    wrong = sshd.fingerprint_of(inner.key)
    with pytest.raises(Error, match=f"{gate.port} is .* not the fingerprint given"):
        _whoami(inner.target, inner.key, gate.target, [inner.fingerprint, wrong])
    assert not asked
    with pytest.raises(Error, match=f"{inner.port} is .* not the fingerprint given"):
        _whoami(inner.target, inner.key, gate.target, [wrong])
    assert inner.logins == 0
    for only in (inner, gate):
        assert _whoami(inner.target, inner.key, gate.target, [only.fingerprint]) == inner.user


def test_a_changed_host_key_needs_its_new_fingerprint(server, dot_ssh, typing, capsys):
    (dot_ssh / "known_hosts").write_text(server.known_hosts_line())
    old = server.fingerprint
    server.change_host_key()
    for answers, fingerprints in ((["yes"] * 3, []), ([old], []), ([server.fingerprint], [old])):
        typing(*answers)
        with pytest.raises(Error, match=r"has changed.*administrator.*--fingerprint") as caught:
            _whoami(server.target, server.key, fingerprints=fingerprints)
        assert server.fingerprint not in str(caught.value) + capsys.readouterr().err
    assert server.logins == 0

    asked = typing(f"256 {sshd.fingerprint_of(server.folder / 'host_ecdsa')} root@lab (ECDSA)")
    assert [_whoami(server.target, server.key) for _ in range(2)] == [server.user] * 2
    assert len(asked) == 1
    replaced = server.known_hosts_line("host_ecdsa")
    server.change_host_key()
    assert _whoami(server.target, server.key, fingerprints=[server.fingerprint]) == _whoami(server.target, server.key)
    assert not files_holding(replaced, os.environ["NBPROFILE_HOME"])


def test_known_hosts_may_be_hashed_and_hold_markers_and_wildcards(server, dot_ssh):
    known = dot_ssh / "known_hosts"
    known.write_text(server.known_hosts_line("host_ecdsa"))
    subprocess.run(["ssh-keygen", "-H", "-f", known], check=True, capture_output=True)
    key = server.known_hosts_line().split(" ", 1)[1]
    known.write_text(f"@cert-authority * {key}garbage\n{known.read_text()}")
    assert _whoami(server.target, server.key)
    known.write_text(f"[127.0.0.?]:* {key}")
    assert _whoami(server.target, server.key)
    known.write_text(f"[127.0.0.?]:* {key}@revoked * {key}")
    for fingerprints in ([], [server.fingerprint]):
        with pytest.raises(Error, match="revoked"):
            _whoami(server.target, server.key, fingerprints=fingerprints)


def _alias(name, server, *lines):
    settings = [
        f"Host {name}",
        "HostName 127.0.0.1",
        f"Port {server.port}",
        f"User {server.user}",
        f"IdentityFile {server.key}",
    ]
    return "\n".join([*settings, *lines, ""])


@pytest.mark.parametrize("with_ssh", [True, False], ids=["ssh -G", "no ssh"])
def test_an_included_alias_is_reached_through_its_jump_host(serve, dot_ssh, monkeypatch, with_ssh):
    gate, inner = serve(), serve()
    (dot_ssh / "known_hosts").write_text(gate.known_hosts_line() + inner.known_hosts_line())
    (dot_ssh / "more.conf").write_text(_alias("gate", gate) + _alias("inner", inner, "ProxyJump gate"))
    (dot_ssh / "config").write_text("Include *.conf\n")
    if not with_ssh:
        monkeypatch.setattr(sshconfig.shutil, "which", lambda _: None)
    assert _whoami(registry.resolve("inner").target) == inner.user
    assert gate.received > inner.received > 0
    with pytest.raises(Error, match='no machine "iner"'):
        registry.resolve("iner")


def test_a_jump_host_can_be_given_with_its_fingerprint(serve):
    gate, inner = serve(), serve()
    (gate.folder / "id.pub").write_text((inner.folder / "id.pub").read_text())
    assert _whoami(inner.target, inner.key, gate.target, [inner.fingerprint, gate.fingerprint]) == inner.user
    assert gate.received > inner.received > 0


def test_a_proxy_command_carries_the_connection(serve, dot_ssh):
    gate, inner = serve(), serve()
    (dot_ssh / "known_hosts").write_text(gate.known_hosts_line() + inner.known_hosts_line())
    proxy = f"ProxyCommand ssh -F {dot_ssh}/config -W %h:%p gate"
    (dot_ssh / "config").write_text(
        _alias("gate", gate, f"UserKnownHostsFile {dot_ssh}/known_hosts") + _alias("inner", inner, proxy)
    )
    assert _whoami("inner") == inner.user
    assert gate.received > 0


def test_the_agent_is_used(server, tmp_path, monkeypatch):
    with subprocess.Popen(["ssh-agent", "-D", "-a", server.folder / "agent"], stdout=subprocess.DEVNULL) as agent:
        try:
            wait_for((server.folder / "agent").exists)
            monkeypatch.setenv("SSH_AUTH_SOCK", str(server.folder / "agent"))
            subprocess.run(["ssh-add", "-q", server.key], check=True)
            assert _whoami(server.target, fingerprints=[server.fingerprint]) == server.user
        finally:
            agent.kill()


def test_a_passphrase_is_asked_once_per_connection_and_never_stored(
    server, register, typing, tmp_path, worker_in_place
):
    key = sshd.make_key(tmp_path / "locked", "open sesame")
    (server.folder / "id.pub").write_text(key.with_suffix(".pub").read_text())
    register(server, key=key)
    assert "needs a passphrase" in _failed("lab")[1]
    asked = typing("wrong", "open sesame")
    assert [nbprofile.devices("lab")["device"][0] for _ in range(2)] == ["CPU"] * 2
    assert asked == [f"Passphrase for {key}: ", f"That was wrong. Passphrase for {key}: "]
    for secret in ("sesame", "PRIVATE KEY"):
        assert not files_holding(secret, os.environ["NBPROFILE_HOME"], server.home)


def test_a_password_is_asked_for(serve, typing):
    server = serve(config="PasswordAuthentication yes\n", shell="/bin/sh", password="hunter2")
    with pytest.raises(Error, match="no terminal or notebook"):
        _whoami(server.target, fingerprints=[server.fingerprint])
    asked = typing("wrong", "hunter2")
    assert _whoami(server.target) == sshd.ACCOUNT
    assert asked == [f"Password for {server.target}: ", f"That was wrong. Password for {server.target}: "]


def test_a_notebook_is_asked_for_a_second_factor(serve):
    from jupyter_client.manager import start_new_kernel

    config = "UsePAM yes\nKbdInteractiveAuthentication yes\nAuthenticationMethods publickey,keyboard-interactive\n"
    rules = (
        "printf 'auth required pam_unix.so nodelay\\naccount required pam_permit.so\\nsession required "
        "pam_permit.so\\n' > pam"
    )
    server = serve(
        config=config, shell="/bin/sh", password="123456", prelude=f"{rules}; mount --bind pam /etc/pam.d/sshd"
    )
    manager, client = start_new_kernel(kernel_name="python3")
    asked = []

    def answer(message):
        asked.append((message["content"]["prompt"], message["content"]["password"]))
        client.input("123456" if asked[-1][1] else "yes")

    try:
        code = "from nbprofile.hosts.ssh.connection import Connection\n"
        code += f"Connection({server.target!r}, {str(server.key)!r}, None, ())"
        reply = client.execute_interactive(
            code, allow_stdin=True, stdin_hook=answer, output_hook=lambda _: None, timeout=60
        )
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert reply["content"]["status"] == "ok"
    assert server.fingerprint in asked[0][0]
    assert asked[1:] == [(f"({server.target}) Password: ", True)]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"python": "/no/python"}, "/no/python on lab is missing, or older than Python 3.9"),
        ({"setup": "modul load x"}, "modul: command not found"),
    ],
)
def test_a_missing_python_or_a_failing_set_up_line_is_named(server, register, settings, expected):
    need("bash")
    register(server, **settings)
    step, detail = _failed("lab")
    assert step == "Python"
    assert expected in detail


@pytest.mark.parametrize(
    ("name", "target", "settings", "expected"),
    [
        ("local", "me@host", {}, "cannot name a machine"),
        ("a:b", "me@host", {}, "cannot name a machine"),
        ("lab", "me@$(touch x)", {}, "not an address"),
        ("lab", "-oProxyCommand=x", {}, "not an address"),
        ("lab", "me@host:99999", {}, "not an address"),
        ("lab", "me@host", {"key": "/no/key"}, "names no file: /no/key"),
        ("lab", "me@host", {"fingerprint": "MD5:aa"}, "SHA256:"),
        ("lab", "me@host", {"scheduler": "sge"}, "no scheduler. Pass one of: slurm, pbs, torque, pbspro, none"),
        ("lab", "me@host", {"cache_gb": -1}, "cache_gb"),
        ("lab", "me@host", {"python": sys.version_info}, "python"),
    ],
)
@pytest.mark.quick
def test_bad_settings_are_refused_before_connecting(name, target, settings, expected):
    with pytest.raises(Error, match=expected):
        machines.add(name, target, **settings)
    assert machines.list().empty

"""Logins that go wrong, against a real sshd: wrong, missing and late answers, and cancels."""

import threading
from contextlib import closing, contextmanager

import pytest

import nbprofile
from nbprofile import Error, machines
from nbprofile.hosts.faults import Unanswered
from nbprofile.hosts.host import host_of
from nbprofile.hosts.ssh import connection as ssh
from nbprofile.hosts.ssh.connection import Connection
from nbprofile.user import console
from nbprofile.user.action import user_action
from tests.support import sshd
from tests.support.running import wait_for

PAM = {
    "config": "UsePAM yes\nKbdInteractiveAuthentication yes\nAuthenticationMethods keyboard-interactive password\n",
    "prelude": "printf 'auth required pam_unix.so nodelay\\naccount required pam_permit.so\\n"
    "session required pam_permit.so\\n' > pam; mount --bind pam /etc/pam.d/sshd",
}
METHODS = pytest.mark.parametrize("how", [{}, PAM], ids=["password", "keyboard-interactive"])


class Frontend(console.Frontend):
    """An answer is a text, or a function that returns one."""

    can_ask = True

    def __init__(self, *answers):
        super().__init__()
        self.answers, self.asked, self.warned = list(answers), [], []

    def ask(self, question, secret):
        self.asked.append(question)
        answer = self.answers.pop(0)
        return answer() if callable(answer) else answer

    def warn(self, message):
        self.warned.append(message)


@contextmanager
def attended(*answers):
    token = console.FRONTEND.set(Frontend(*answers))
    try:
        yield console.FRONTEND.get()
    finally:
        console.FRONTEND.reset(token)


def _connect(server, key=None, jump=None):
    with closing(Connection(server.target, key and str(key), jump, [server.fingerprint])) as connection:
        return connection.transport.get_username()


def _wrong_passwords(server, logins):
    """Their number, once these logins are in the log. sshd answers before it writes there."""
    wait_for(lambda: server.logins == logins, seconds=10)
    return server.wrong_passwords


def _interrupt():
    raise KeyboardInterrupt


@METHODS
def test_a_wrong_password_is_called_wrong_and_sent_three_times_in_one_action(serve, how):
    server = serve(password="hunter2", **how)
    with attended(*["wrong"] * 3, "hunter2") as user:
        with user_action():
            for _ in range(2):
                with user_action(), pytest.raises(Error, match="password or code was refused"):
                    _connect(server)
        with pytest.raises(Error, match="does not try again"):
            _connect(server)
        assert [question.startswith("That was wrong. ") for question in user.asked] == [False, True, True]
        with user_action():
            assert _connect(server) == server.user
    assert _wrong_passwords(server, logins=1) == 3


@METHODS
@pytest.mark.parametrize(("answer", "outcome"), [(None, Unanswered), (_interrupt, KeyboardInterrupt)])
def test_a_cancelled_question_sends_nothing_and_is_not_repeated(serve, how, answer, outcome):
    server = serve(password="hunter2", **how)
    with attended(answer):
        with user_action(), pytest.raises(outcome):
            _connect(server)
        with pytest.raises(Unanswered):
            _connect(server)
    assert server.wrong_passwords == 0


def test_a_jump_hosts_password_is_asked_once_when_the_host_behind_it_is_down(serve, dot_ssh):
    gate, inner = serve(password="hunter2"), serve()
    (dot_ssh / "known_hosts").write_text(gate.known_hosts_line())
    inner.stop()
    with attended("hunter2"):
        for _ in range(2):
            with pytest.raises(Error, match="from the jump host"):
                _connect(inner, inner.key, gate.target)
    assert _wrong_passwords(gate, logins=1) == 0


def test_two_open_jobs_cost_one_login(serve, register, tmp_path, empty_store):
    server = serve(password="hunter2")
    machine = register(server)
    (tmp_path / "job.sh").write_text("true")
    with attended("hunter2", *["wrong"] * 3, "hunter2") as user:
        jobs = [nbprofile.submit(tmp_path / "job.sh", on="lab") for _ in range(2)]
        host_of(machine).remote.link.close()
        machines.remove("lab")
        assert "password or code was refused" in user.warned[0]
        assert all("does not try again" in job.log for job in jobs)
        assert len(user.asked) == 4
        assert [job.result().runs[0].summary["exit_status"] for job in jobs] == [0, 0]
    assert _wrong_passwords(server, logins=2) == 3


@pytest.mark.parametrize("question", ["host key", "passphrase", "password", "keyboard-interactive"])
def test_an_answer_that_comes_after_the_login_grace_time_is_used_on_a_new_connection(serve, tmp_path, question):
    how = {"password": {"password": "yes"}, "keyboard-interactive": {"password": "yes", **PAM}}.get(question, {})
    server = serve(**how)
    key = sshd.make_key(tmp_path / "key", "yes" if question == "passphrase" else "")
    (server.folder / "id.pub").write_text(key.with_suffix(".pub").read_text())

    def late():
        server.end_grace_time()
        return "yes"

    with attended(late) as user:
        fingerprints = [] if question == "host key" else [server.fingerprint]
        Connection(server.target, str(key), None, fingerprints).close()
    assert (len(user.asked), _wrong_passwords(server, logins=1)) == (1, 0)


@pytest.mark.parametrize("stage", ["greeting", "password"])
def test_a_cancel_gets_through_while_sshd_is_paused(serve, monkeypatch, stage):
    # Neither limit may be what ends the wait.
    monkeypatch.setattr(ssh, "CONNECT_TIMEOUT_S", 600)
    server, ended = serve(password="hunter2"), []
    user = Frontend(lambda: server.pause() or "hunter2")

    def connect():
        console.FRONTEND.set(user)
        try:
            _connect(server)
        except KeyboardInterrupt:
            ended.append("cancelled")

    if stage == "greeting":
        server.pause()
    threading.Thread(target=connect, daemon=True).start()
    wait_for(lambda: server.received if stage == "greeting" else not user.answers)
    user.cancel()
    wait_for(lambda: ended, seconds=20)


@pytest.mark.parametrize("address", ["me:hunter2@lab", "ssh://me:hunter2@x@lab:22", "hunter2!@lab"])
def test_a_password_in_an_address_is_not_echoed(address):
    with pytest.raises(Error, match="Write user@host") as caught:
        machines.add("lab", address)
    assert "hunter2" not in str(caught.value)


def test_an_open_connection_does_not_hold_the_password(serve):
    server = serve(password="hunter2")
    with attended("hunter2"), closing(Connection(server.target, None, None, [server.fingerprint])) as connection:
        assert connection.transport.is_authenticated()
        assert "hunter2" not in repr(vars(connection.transport.auth_handler))

"""Jobs that last as long as a test wants, and work on a thread that a test can cancel, as the dashboard does."""

import queue
from contextlib import suppress

import psutil

from nbprofile.hosts import host
from nbprofile.hosts.waiting import in_background
from nbprofile.user import console
from tests.support.running import is_alive, wait_for


class Gated:
    """A script that does `before`, and then waits for its gate to open."""

    def __init__(self, folder, before=""):
        folder.mkdir()
        self.path, self.gate, self._pids = folder / "gated.sh", folder / "gate", folder / "pids"
        self.path.write_text(
            f"{before}\necho $$ $PPID > {folder}/new; mv {folder}/new {self._pids}\n"
            f"until [ -e {self.gate} ]; do sleep 0.05; done\n"
        )

    @property
    def has_started(self):
        return self._pids.exists()

    @property
    def is_running(self):
        """Whether it, or the worker that started it, is alive."""
        for pid in self._pids.read_text().split() if self.has_started else ():
            with suppress(psutil.NoSuchProcess):
                if is_alive(psutil.Process(int(pid))):
                    return True
        return False

    def await_start(self):
        wait_for(lambda: self.has_started)

    def await_end(self):
        wait_for(lambda: self.has_started and not self.is_running)

    def finish(self):
        self.gate.touch()
        self.await_end()


class Attended(console.Frontend):
    """Does `work` on a thread. It cancels by itself on seeing the progress `cancel_at`."""

    can_ask = True

    def __init__(self, work, cancel_at=None):
        super().__init__()
        self.shown, self.warnings, self.questions, self._cancel_at = [], [], [], cancel_at
        self.answers = queue.Queue()
        self._outcome = in_background(lambda: console.FRONTEND.set(self) and work())

    def progress(self, text, fraction):
        self.shown.append(text)
        if self._cancel_at and self._cancel_at in text:
            self._cancel_at = None
            self.cancel()

    def warn(self, message):
        self.warnings.append(message)

    def ask(self, question, secret):
        self.questions.append(question)
        while True:
            self.check_cancelled()
            with suppress(queue.Empty):
                return self.answers.get(timeout=console.CANCEL_POLL_S)

    def result(self):
        return self._outcome.result(60)

    def interruption(self, seconds=60):
        """What the work said when it was cancelled."""
        interrupt = self._outcome.exception(seconds)
        assert isinstance(interrupt, KeyboardInterrupt), interrupt
        return str(interrupt)


def restart():
    """Lose the connections, and all else that this process knows of machines, as a new kernel does."""
    for link in host._LINKS.values():
        link.close()
    host._LINKS.clear()
    host._HOSTS.clear()

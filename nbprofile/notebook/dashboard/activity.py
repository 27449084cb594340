"""Work on a thread, with its progress, questions and errors shown in place."""

import queue
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import ipywidgets

from ...record import console
from ...record.errors import Error, printable
from . import parts
from .scripted import Question


def in_words(error: Exception) -> str:
    return printable(str(error) if isinstance(error, Error) else f"Unexpected {type(error).__name__}: {error}")


class _Task:
    """The attendant of one piece of work."""

    def __init__(self, activity: "Activity") -> None:
        self._activity, self.cancelled = activity, False
        self.answers: queue.Queue[str | None] = queue.Queue()

    def progress(self, text: str, fraction: float) -> None:
        if self.cancelled:
            raise KeyboardInterrupt
        self._activity.show_progress(text, fraction)

    def ask(self, question: str, secret: bool) -> str | None:
        self.progress("waiting for your answer", 0)
        self._activity.show_question(question, secret)
        answer = self.answers.get()
        self.progress("connecting", 0)
        return answer


class Activity(ipywidgets.VBox):
    """It does one thing at a time. The `buttons` are off meanwhile."""

    def __init__(self, *buttons: Any, outcome: str = "nbp-quiet") -> None:
        self.buttons, self._outcome = list(buttons), outcome
        self._task: _Task | None = None
        self._bar, self._doing, self._said = ipywidgets.FloatProgress(max=1), parts.text(), parts.text()
        self._running = parts.hidden(parts.row(self._bar, parts.button("Cancel", self.cancel), self._doing))
        self._asking = parts.column()
        super().__init__([self._running, self._asking, self._said], _dom_classes=["nbp-activity"])

    def say(self, words: str, kind: str = "nbp-quiet") -> None:
        self._said.value = parts.markup(words, kind)

    def show_progress(self, text: str, fraction: float) -> None:
        self._bar.value, self._doing.value = fraction, parts.markup(printable(text), "nbp-quiet")

    def show_question(self, question: str, secret: bool) -> None:
        def answered(answer: str) -> None:
            parts.replace(self._asking, [])
            if self._task:
                self._task.answers.put(answer)

        parts.replace(self._asking, [Question(question, secret, answered)])

    def _set_task(self, task: _Task | None) -> None:
        self._task = task
        parts.set_shown(self._running, task)
        parts.replace(self._asking, [])
        for button in self.buttons:
            button.disabled = task is not None

    def start(self, work: Callable[[], str | None], after: Sequence[threading.Thread] = ()) -> None:
        """What `work` returns is shown. It begins once the threads in `after` have ended."""
        if self._task:
            self.say("Wait for this to end, or cancel it.")
            return
        task = _Task(self)
        self.say("")
        self.show_progress("starting", 0)
        self._set_task(task)

        def attend() -> None:
            console.ATTENDANT.set(task)
            words, kind = None, self._outcome
            with suppress(KeyboardInterrupt):
                try:
                    for thread in after:
                        while thread.is_alive():
                            task.progress("preparing", 0)
                            thread.join(0.05)
                    words = work()
                except Exception as error:
                    words, kind = in_words(error), "nbp-error"
            if self._task is task:
                self._set_task(None)
                self.say(words or "", kind)

        threading.Thread(target=attend, name="nbprofile dashboard", daemon=True).start()

    def cancel(self) -> None:
        """The work ends at its next report of progress. One that waits for a machine need not hold up the user."""
        if self._task:
            self._task.cancelled = True
            self._task.answers.put(None)
            self._set_task(None)
            self.say("Cancelled.")


class _Silent:
    def progress(self, text: str, fraction: float) -> None:
        pass

    def ask(self, question: str, secret: bool) -> None:
        return None


def look_up(
    find: Callable[[], Any], found: Callable[[Any], object], failed: Callable[[str], object]
) -> threading.Thread:
    """Fetch something for a form, without asking the user anything."""

    def attend() -> None:
        console.ATTENDANT.set(_Silent())
        try:
            found(find())
        except Exception as error:
            failed(in_words(error))

    thread = threading.Thread(target=attend, name="nbprofile dashboard", daemon=True)
    thread.start()
    return thread

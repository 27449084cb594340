"""The Machines tab."""

from collections.abc import Callable
from typing import Any

import ipywidgets

from ...hosts import registry
from ...record.errors import Error
from ...views.progress import Progress, progress_bar
from ...views.templating import render
from . import parts
from .activity import Activity

# Each setting's label and example. Those after the first three are folded away.
_SETTINGS = {
    "name": ("Name", "lab"),
    "target": ("Address", "user@host:port, or an alias of ~/.ssh/config"),
    "key": ("Key file", "by default, those in ~/.ssh and the agent's"),
    "jump": ("Jump host", "user@gateway"),
    "python": ("Python", "by default, the first that is 3.9 or newer"),
    "setup": ("Set-up line", "module load python"),
    "dir": ("Folder", "~/.nbprofile"),
    "queue": ("Queue", "on a cluster: the queue or partition"),
    "account": ("Account", "on a cluster: the account to charge"),
    "walltime": ("Wall time", "on a cluster: such as 2h"),
}


class Tab(parts.Pane):
    def __init__(self, show: parts.Show) -> None:
        self._list, self._steps = parts.column(), parts.text()
        self._typed = {key: ipywidgets.Text(placeholder=example) for key, (_, example) in _SETTINGS.items()}
        fields = [parts.field(label, self._typed[key].add_class("nbp-wide")) for key, (label, _) in _SETTINGS.items()]
        more = parts.hidden(parts.column(*fields[3:]))
        unfold = parts.tick("More settings", False, lambda: parts.set_shown(more, unfold.value))
        self._add_button = parts.button("Add", self._add, "primary")
        self._activity = Activity()
        form = parts.column(*fields[:3], more, parts.field("", parts.row(self._add_button, unfold)))
        super().__init__(self._list, self._activity, self._steps, parts.text("Add a machine", "nbp-heading"), form)

    def refresh(self) -> None:
        self._activity.buttons = [self._add_button]
        lines = list(map(self._line, registry.entries()))
        empty = "No machine is added yet. Any Linux host that you can SSH into will do; it needs only Python 3.9."
        parts.replace(self._list, lines or [parts.text(empty, "nbp-quiet")])

    def _line(self, entry: registry.Entry) -> Any:
        machine = entry.machine
        check = parts.button("Check", lambda: self._do(lambda progress: self._check(machine, progress)))
        remove, question = parts.confirming(
            "Remove",
            lambda: f"Delete all that nbprofile put on {machine.name}, and forget it? Its runs stay.",
            lambda: self._do(lambda progress: self._remove(machine.name)),
        )
        self._activity.buttons += [check, remove]
        facts = [machine.target, None if machine.scheduler == "none" else machine.scheduler, ", ".join(entry.devices)]
        line = parts.row(
            parts.text(machine.name, "nbp-name"),
            parts.text(entry.state, f"nbp-state nbp-{entry.state}"),
            parts.text(" · ".join(filter(None, facts)), "nbp-quiet").add_class("nbp-grows"),
            check,
            remove,
        )
        problem = entry.problem if entry.state == "failed" else None
        return parts.column(line, parts.text(problem or "", "nbp-error"), question).add_class("nbp-card")

    def _do(self, work: Callable[[Progress], str | None]) -> None:
        def attended() -> str | None:
            try:
                with progress_bar() as progress:
                    return work(progress)
            finally:
                self.refresh()

        self._steps.value = ""
        self._activity.start(attended)

    def _check(self, machine: registry.Machine, progress: Progress) -> None:
        from ...dispatch import inspection

        self._steps.value = render("steps.html", name=machine.name, steps=inspection.check(machine, progress))

    @staticmethod
    def _remove(name: str) -> str:
        from ...dispatch import machines

        return machines.remove(name) or f"Removed {name}."

    def _add(self) -> None:
        settings = {key: typed.value.strip() or None for key, typed in self._typed.items()}

        def work(progress: Progress) -> str | None:
            from ...dispatch import machines

            name, target = settings.pop("name"), settings.pop("target")
            if not name or not target:
                raise Error("Give the machine a name and an address.")
            machine = registry.make(name, target, settings)
            try:
                steps = machines.add(machine, progress)
            except Error as error:
                # Its line in the list says the same.
                if str(error) != getattr(registry.lookup(name), "problem", None):
                    raise
                return f"{name} was not set up. Correct its settings below, and add it again."
            self._steps.value = render("steps.html", name=name, steps=steps)
            for typed in self._typed.values():
                typed.value = ""
            return f"Added {name}. Tick its devices under Profile."

        self._do(work)

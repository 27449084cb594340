"""The Profile tab: what to measure, where and how."""

import importlib.util
import re
from contextlib import suppress
from typing import Any

import ipywidgets

from ... import api
from ...models import catalogue
from ...record.errors import Error
from ...record.options import OPTIONS
from ...record.request import condense, is_sweep
from ...views import code
from . import parts
from .activity import Activity
from .model_picker import ModelPicker
from .places import Places

_LISTS = {"batch": "1, 8", "streams": "1, 2, 4", "precision": "fp32, fp16", "seconds": "until precise"}


def _words(option: str, text: str) -> list[str]:
    # Where there can be only one number, a comma is a decimal one.
    return re.findall(r"[^\s,;\[\]]+", text if OPTIONS[option].axis else text.replace(",", "."))


class Tab(parts.Pane):
    def __init__(self, show: parts.Show) -> None:
        self._show, self._looking = show, None
        self._picker, self._places = ModelPicker(self._update), Places(self._update)
        installed = [name for name in catalogue.RUNTIMES if importlib.util.find_spec(name)]
        self._runtimes = {name: parts.tick(catalogue.RUNTIMES[name], False, self._update) for name in installed}
        self._usable: list[str] = []
        self._lists = {
            name: parts.watched(ipywidgets.Text(description=name.title(), placeholder=example), self._update)
            for name, example in _LISTS.items()
        }
        self._trains = parts.tick("Time a training step", False, self._update)
        self._for_models = [
            parts.field("Runtimes", parts.row(*self._runtimes.values(), self._trains)),
            parts.field("Optional", parts.row(*self._lists.values()).add_class("nbp-lists")),
        ]
        buttons = [
            parts.button("Run", self._run, "primary"),
            parts.button("Submit as a job", self._submit, tooltip="It goes on without this kernel"),
        ]
        self._activity, self._code = Activity(*buttons), parts.text()
        super().__init__(
            self._picker,
            parts.field("Devices", self._places),
            *self._for_models,
            parts.field("", parts.row(*buttons), self._activity),
            parts.field("In Python", self._code),
        )

    def refresh(self) -> None:
        self._picker.start()
        self._update()
        self._looking = self._looking or self._places.look()

    def _offer_runtimes(self) -> None:
        usable = [name for name in catalogue.runtimes_for(self._picker.model()[0]) if name in self._runtimes]
        if usable != self._usable:
            self._usable = usable
            for name, box in self._runtimes.items():
                parts.set_shown(box, name in usable)
            if usable and not any(self._runtimes[name].value for name in usable):
                self._runtimes[usable[0]].value = True

    def _ticked(self) -> list[str]:
        return [name for name in self._usable if self._runtimes[name].value]

    def _listed(self) -> dict[str, Any]:
        found: dict[str, Any] = {"mode": "train"} if self._trains.value and self._ticked() == ["torch"] else {}
        for name, typed in self._lists.items():
            try:
                values = [OPTIONS[name].check(word) for word in _words(name, typed.value)]
            except ValueError as error:
                raise Error(f'{name.title()} cannot be "{typed.value}". {error}') from None
            found.update({name: values if len(values) > 1 else values[0]} if values else {})
        return found

    def _call(self) -> tuple[str, dict[str, Any]]:
        """The function that measures what the form says, and its options."""
        self._picker.model()
        runtimes = self._ticked()
        if not runtimes and not self._picker.is_script:
            raise Error("Tick a runtime.")
        options = {**condense(self._places.points(runtimes)), **self._picker.options()}
        options.update({} if self._picker.is_script else self._listed())
        return "sweep" if "variants" in options or is_sweep(None, options) else "profile", options

    def _update(self) -> None:
        self._places.draw(self._picker.is_script)
        for field in self._for_models:
            parts.set_shown(field, not self._picker.is_script)
        with suppress(Error):
            self._offer_runtimes()
        parts.set_shown(self._trains, self._ticked() == ["torch"])
        try:
            function, options = self._call()
            self._code.value = parts.code_block(code.python(function, {"model": self._picker.model()[1], **options}))
        except Error as error:
            self._code.value = parts.markup(str(error), "nbp-quiet")

    def _start(self, function: str | None) -> None:
        try:
            own, options = self._call()
        except Error as error:
            self._activity.say(str(error), "nbp-error")
            return
        model = self._picker.model()[0]

        def work() -> str | None:
            try:
                result = getattr(api, function or own)(model, **options)
            except Error as error:
                if error.result is not None:
                    self._show(error.result)
                raise
            if function == "submit":
                return f"Submitted the job {result.id}. Follow it under Jobs."
            self._show(result)
            return None

        # Our own looking around would load the machine that is being measured.
        self._activity.start(work, after=[*self._picker.reading, *filter(None, [self._looking])])

    def _run(self) -> None:
        self._start(None)

    def _submit(self) -> None:
        self._start("submit")

"""The Profile tab: what to measure, where and how."""

import importlib.util
from contextlib import suppress
from functools import partial
from typing import Any

from ... import api
from ...models import catalogue
from ...record.errors import Error
from ...record.request import condense, is_sweep
from ...views import code
from . import parts
from .activity import Activity
from .model_picker import ModelPicker
from .places import Places
from .settings import Settings


class Tab(parts.Pane):
    def __init__(self, show: parts.Show) -> None:
        self._show, self._looking = show, None
        self._picker, self._places = ModelPicker(self._update), Places(self._update)
        self._runtimes = {
            name: parts.tick(title, False, partial(self._toggle, name))
            for name, title in catalogue.RUNTIMES.items()
            if importlib.util.find_spec(name)
        }
        # Those that can run the model, and those that are ticked, in the order of ticking.
        self._usable: list[str] = []
        self._order: list[str] = []
        self._trains = parts.tick("Time a training step", False, self._update)
        run, submit, tune = buttons = [
            parts.button("Run", partial(self._start, None), "primary"),
            parts.button("Submit as a job", partial(self._start, "submit"), tooltip="It goes on without this kernel"),
            parts.button("Tune", partial(self._start, "tune"), tooltip="Find the highest throughput within the limits"),
        ]
        self._settings, self._activity, self._code = Settings(self._update, tune), Activity(*buttons), parts.text()
        self._for_models = [parts.field("Runtimes", parts.row(*self._runtimes.values(), self._trains)), self._settings]
        super().__init__(
            self._picker,
            parts.field("Devices", self._places),
            *self._for_models,
            parts.field("", parts.row(run, submit), self._activity),
            parts.field("In Python", self._code),
        )

    def refresh(self) -> None:
        self._picker.start()
        self._update()
        self._looking = self._looking or self._places.look()

    def _toggle(self, runtime: str) -> None:
        self._order = [name for name in self._order if name != runtime] + [runtime] * self._runtimes[runtime].value
        self._update()

    def _ticked(self) -> list[str]:
        return [name for name in self._order if name in self._usable]

    def _offer_runtimes(self) -> None:
        usable = [name for name in catalogue.runtimes_for(self._picker.model()[0]) if name in self._runtimes]
        if usable != self._usable:
            self._usable = usable
            for name, box in self._runtimes.items():
                parts.set_shown(box, name in usable)
            # One tick is only the default of the model before.
            if usable and len(self._ticked()) < 2:
                for name, box in self._runtimes.items():
                    box.value = name == usable[0]

    def _call(self, function: str | None) -> tuple[str, dict[str, Any]]:
        """The function that does what the form says, and its options."""
        self._picker.model()
        if not self._ticked() and not self._picker.is_script:
            raise Error("Tick a runtime.")
        options = {**condense(self._places.points(self._ticked())), **self._picker.options()}
        if not self._picker.is_script:
            options.update({"mode": "train"} if self._trains.value and self._ticked() == ["torch"] else {})
            options.update(self._settings.options(options.get("shapes"), function == "tune"))
        if function == "tune" and "variants" in options:
            raise Error("Tuning tries each ticked device on each ticked machine. Tick the same devices on all of them.")
        return function or ("sweep" if "variants" in options or is_sweep(None, options) else "profile"), options

    def _update(self) -> None:
        self._places.draw(self._picker.is_script)
        for field in self._for_models:
            parts.set_shown(field, not self._picker.is_script)
        with suppress(Error):
            self._offer_runtimes()
        parts.set_shown(self._trains, self._ticked() == ["torch"])
        try:
            function, options = self._call("tune" if self._settings.has_limits and not self._picker.is_script else None)
            self._code.value = parts.code_block(code.python(function, {"model": self._picker.model()[1], **options}))
        except Error as error:
            self._code.value = parts.markup(str(error), "nbp-quiet")

    def _start(self, asked: str | None) -> None:
        try:
            function, options = self._call(asked)
        except Error as error:
            self._activity.say(str(error), "nbp-error")
            return
        model = self._picker.model()[0]

        def work() -> str | None:
            from ...tuning import search

            try:
                result: Any = (search if function == "tune" else getattr(api, function))(model, **options)
            except Error as error:
                if error.result is not None:
                    self._show(error.result, model, switch=False)
                raise
            if function == "submit":
                return f"Submitted the job {result.id}. Follow it under Jobs."
            self._show(result, model)
            return None

        # Our own looking around would load the machine that is being measured.
        self._activity.start(work, after=[*self._picker.reading, *filter(None, [self._looking])])

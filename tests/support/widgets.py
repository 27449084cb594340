"""Drives a dashboard's widgets as a page would, without a kernel or a browser."""

import html
import re
import threading
from contextlib import contextmanager
from functools import cache

import ipywidgets
import pytest

import nbprofile
from nbprofile.notebook.dashboard import device_picker, model_picker
from tests.support.running import wait_for

# Each dashboard starts a worker to list the devices, and builds the default demo. Once per process is enough.
_local_devices, _inputs_of = cache(device_picker._local_devices), model_picker._inputs_of
_inputs_of_demo = cache(_inputs_of)


def send(widget, **message):
    """As the widget's view does."""
    widget._handle_custom_msg(message, [])


def saved_state():
    """What a notebook keeps of all widgets, where saving their state is on."""
    return str(ipywidgets.Widget.get_manager_state())


class Driver:
    def __init__(self):
        self.dashboard = nbprofile.dashboard()
        self.tabs = self.dashboard.children[1]

    def open(self, title):
        self.tabs.selected_index = self.tabs.titles.index(title)

    def all(self, *kinds, **traits):
        """The widgets that can be seen."""
        waiting, found = [self.tabs.children[self.tabs.selected_index]], []
        for widget in waiting:
            if "nbp-hidden" not in widget._dom_classes:
                waiting += getattr(widget, "children", ())
                alike = type(widget).__name__ in kinds and all(getattr(widget, k) == v for k, v in traits.items())
                found += [widget] * alike
        return found

    def one(self, kind, **traits):
        return wait_for(lambda: self.all(kind, **traits))[0]

    def field(self, example):
        """The one whose placeholder starts like this."""
        (found,) = [
            each for each in self.all("Text", "PathField", "PrivateText") if each.placeholder.startswith(example)
        ]
        return found

    def click(self, label):
        self.one("Button", description=label, disabled=False).click()

    def sees(self, words):
        def text():
            return html.unescape(re.sub("<[^>]*>", "", "".join(each.value for each in self.all("HTML", "PrivateHTML"))))

        return wait_for(lambda: words in (shown := text()) and shown)

    def choose_file(self, path, source="File"):
        self.one("ToggleButtons").value = source
        self.field(("A path", "The path")).value = str(path)

    def type(self, texts):
        """Into the Profile tab's optional fields, by their labels."""
        self.one("Checkbox", description="Data, accuracy and tuning").value = True
        for label, text in texts.items():
            self.one("Text", description=label).value = text

    def comes_back(self):
        """The pointer enters the Profile tab."""
        send(self.one("Tab").children[-1])


@contextmanager
def driven_dashboard():
    def inputs_of(model):
        return (_inputs_of_demo if str(model).startswith("demo:") else _inputs_of)(model)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(device_picker, "_local_devices", _local_devices)
        patch.setattr(model_picker, "_inputs_of", inputs_of)
        yield Driver()
        wait_for(lambda: not any(thread.name == "nbprofile dashboard" for thread in threading.enumerate()))
    ipywidgets.Widget.close_all()

"""Picks a file on the kernel's machine."""

import os
from collections.abc import Callable, Collection

import ipywidgets

from . import parts

_MOST_ENTRIES = 500


class FilesMenu(ipywidgets.VBox):
    """A path to type, over its folder's subfolders and files with one of the `suffixes`."""

    def __init__(self, suffixes: Collection[str], placeholder: str, changed: Callable[[], object]) -> None:
        self._suffixes, self._changed, self._folder = tuple(suffixes), changed, ""
        self._path = parts.watched(ipywidgets.Text(placeholder=placeholder, continuous_update=False), self._typed)
        self._menu = parts.watched(ipywidgets.Select(rows=6), self._picked)
        super().__init__([self._path, self._menu], _dom_classes=["nbp-column", "nbp-wide"])
        self._list(".")

    @property
    def value(self) -> str | None:
        path = os.path.expanduser(self._path.value.strip())
        return path if path and (not os.path.isdir(path) or os.path.exists(f"{path}/saved_model.pb")) else None

    def _list(self, folder: str) -> None:
        if folder == self._folder:
            return
        try:
            with os.scandir(folder) as entries:
                found = [(not entry.is_dir(), entry.name) for entry in entries if not entry.name.startswith(".")]
        except OSError:
            found = []
        names = [
            name if is_file else f"{name}/"
            for is_file, name in sorted(found)
            if not is_file or name.lower().endswith(self._suffixes)
        ]
        self._folder = ""
        self._menu.value = None
        self._menu.options = ["../", *names[:_MOST_ENTRIES]]
        self._menu.value = None
        self._folder = folder

    def _picked(self) -> None:
        if self._folder and self._menu.value:
            path = os.path.normpath(os.path.join(self._folder, self._menu.value))
            self._path.value = path + "/" * self._menu.value.endswith("/")

    def _typed(self) -> None:
        path = os.path.expanduser(self._path.value.strip())
        folder = path if os.path.isdir(path) else os.path.dirname(path)
        self._list(os.path.normpath(folder if os.path.isdir(folder) else "."))
        self._changed()

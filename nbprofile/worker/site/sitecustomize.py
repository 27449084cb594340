"""Python runs this as it starts, in a script that is being timed and in every Python that the script starts."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys


def _start() -> None:
    here = os.path.dirname(os.path.realpath(__file__))
    spec = importlib.util.spec_from_file_location(
        "nbprofile_worker", os.path.join(os.path.dirname(here), "__init__.py")
    )
    if spec and os.environ.get("NBPROFILE_CAPTURE"):
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        importlib.import_module(f"{spec.name}.capture").until_exit(os.environ["NBPROFILE_CAPTURE"])

    # This file hides the one that the user or the system may have.
    hidden = importlib.machinery.PathFinder.find_spec(
        "sitecustomize", [path for path in sys.path if os.path.realpath(path) != here]
    )
    if hidden and hidden.loader:
        hidden.loader.exec_module(importlib.util.module_from_spec(hidden))


if sys.version_info >= (3, 9):  # noqa: UP036
    _start()

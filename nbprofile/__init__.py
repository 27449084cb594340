"""nbprofile: per-layer timings of neural networks, in a notebook, in Python and on the command line.

The names in `__all__` are the public interface. Every other submodule is private.
"""

from importlib import import_module

from .version import VERSION

# Importing `typing` would take longer than all the rest of this module.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from . import machines
    from .api.comparison import Comparison
    from .api.functions import compare, delete, devices, history, jobs, load, profile, submit, sweep
    from .api.job import Job
    from .api.rating import leaderboard, rate
    from .api.run import Run
    from .api.tuning import tune
    from .notebook.dashboard import dashboard
    from .user.errors import Error

__version__ = VERSION
__all__ = [
    "Comparison",
    "Error",
    "Job",
    "Run",
    "compare",
    "dashboard",
    "delete",
    "devices",
    "history",
    "jobs",
    "leaderboard",
    "load",
    "machines",
    "profile",
    "rate",
    "submit",
    "sweep",
    "tune",
]

_HOMES = {
    "Comparison": "api.comparison",
    "Error": "user.errors",
    "Job": "api.job",
    "Run": "api.run",
    "tune": "api.tuning",
    "dashboard": "notebook.dashboard",
    "leaderboard": "api.rating",
    "rate": "api.rating",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "machines":
        return import_module(".machines", __name__)
    return getattr(import_module(f".{_HOMES.get(name, 'api.functions')}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def load_ipython_extension(shell: "InteractiveShell") -> None:
    """Called by `%load_ext nbprofile`."""
    from .notebook.magics import register

    register(shell)

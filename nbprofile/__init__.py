"""nbprofile: per-layer timings of neural networks, in a notebook, in Python and on the command line.

The names in `__all__` are the public interface. Every other submodule is private.
"""

# Importing `typing` would take longer than all the rest of this module.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from . import machines
    from .api import compare, delete, devices, history, jobs, load, profile, submit, sweep
    from .job import Job
    from .notebook.dashboard import dashboard
    from .rating import leaderboard, rate
    from .record.comparison import Comparison
    from .record.errors import Error
    from .record.run import Run
    from .tuning import tune

__version__ = "0.1.0"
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
    "Comparison": "record.comparison",
    "Error": "record.errors",
    "Job": "job",
    "Run": "record.run",
    "tune": "tuning",
    "dashboard": "notebook.dashboard",
    "leaderboard": "rating",
    "rate": "rating",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    if name == "machines":
        return import_module(".machines", __name__)
    return getattr(import_module(f".{_HOMES.get(name, 'api')}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def load_ipython_extension(shell: "InteractiveShell") -> None:
    """Called by `%load_ext nbprofile`."""
    from .notebook.magics import register

    register(shell)

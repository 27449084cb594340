"""Questions to the user, in a terminal or a notebook. Answers are never kept."""

import getpass
import sys

from ..record.errors import printable


def can_ask() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if hasattr(shell, "kernel"):
        return bool(getattr(shell.kernel, "_allow_stdin", True))  # type: ignore[union-attr]
    return bool(sys.stdin and sys.stdin.isatty())


def ask(question: str, secret: bool) -> str | None:
    """None where nobody can answer."""
    if not can_ask():
        return None
    try:
        if secret:
            return getpass.getpass(printable(question))
        if "ipykernel" in sys.modules:
            return input(printable(question))
        # `input` would write the question to standard output, which may be JSON.
        print(printable(question), end="", file=sys.stderr, flush=True)
        return input()
    except EOFError:
        return None

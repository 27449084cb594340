"""Registers %nbprofile and its completion. All else is imported on first use, so that `%load_ext` is quick."""

import re
from typing import Any

from IPython.core.completer import CompletionContext, SimpleMatcherResult, context_matcher
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import needs_local_scope, no_var_expand

_LINE = re.compile(r"[^%]*(%%?)nbprofile(\s.*)")


@context_matcher(identifier="nbprofile")  # type: ignore[untyped-decorator]
def _matcher(context: CompletionContext) -> SimpleMatcherResult:
    """The completions within the magic's line, where Python's own names are offered only inside braces."""
    found = _LINE.fullmatch(context.text_until_cursor)
    if not found or found[2].count("{") > found[2].count("}"):
        return {"completions": []}
    from .completion import complete

    return complete(f"run{found[2]}" if found[1] == "%%" else found[2])


def register(shell: InteractiveShell) -> None:
    @no_var_expand
    @needs_local_scope
    def nbprofile(line: str, cell: str | None = None, local_ns: dict[str, Any] | None = None) -> Any:
        """Profile a neural network. It takes the command line's words, and returns the result.

            %nbprofile                          # opens the dashboard
            %nbprofile run model.onnx -d GPU
            run = %nbprofile run {model} --batch {batch}
            %nbprofile run model.onnx -d CPU -d GPU -o report.html

        The commands are run, tune, show, compare, history, delete, devices, jobs, machine, rate and leaderboard.
        Each takes --help.

        As %%nbprofile it records the models that the cell runs; with --on, it runs the cell there as a script.
        """
        if cell is None and not line.strip():
            from .dashboard import dashboard

            return dashboard()
        from .line import execute_line

        return execute_line(shell, line, cell, local_ns)

    shell.register_magic_function(nbprofile, "line_cell", "nbprofile")
    completer: Any = getattr(shell, "Completer", None)
    if completer and _matcher not in completer.custom_matchers:
        completer.custom_matchers.append(_matcher)

"""A progress bar for a notebook, a terminal or a log."""

import html
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from ..user.action import user_action
from ..user.console import BEFORE_QUESTION, FRONTEND, Frontend, check_cancelled, in_notebook
from ..user.errors import printable

Progress = Callable[[str, float], None]
_LOG_EVERY_S = 15


@contextmanager
def _in_cell() -> Iterator[Progress]:
    from IPython.display import display

    handle: Any = display({}, raw=True, display_id=True)

    def show(text: str, fraction: float) -> None:
        bar = f'<progress value="{fraction:.2f}" style="vertical-align:middle"></progress> {html.escape(text)}'
        handle.update({"text/html": bar, "text/plain": f"{fraction:.0%} {text}"}, raw=True)

    try:
        yield show
    finally:
        handle.update({"text/html": "", "text/plain": ""}, raw=True)


@contextmanager
def _in_terminal() -> Iterator[Progress]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.description}", markup=False),
    )
    # It is drawn only when there is news: a refreshing thread would load the machine that is being measured.
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task = bar.add_task("", total=1)

        def show(text: str, fraction: float) -> None:
            bar.update(task, description=printable(text), completed=fraction)
            bar.start()
            bar.refresh()

        BEFORE_QUESTION.append(bar.stop)
        try:
            yield show
        finally:
            BEFORE_QUESTION.remove(bar.stop)


@contextmanager
def _in_log() -> Iterator[Progress]:
    last = time.monotonic()

    def show(text: str, fraction: float) -> None:
        nonlocal last
        if time.monotonic() - last > _LOG_EVERY_S:
            last = time.monotonic()
            print(printable(f"nbprofile: {fraction:.0%}, {text}"), file=sys.stderr, flush=True)

    yield show


@contextmanager
def _in_frontend(frontend: Frontend) -> Iterator[Progress]:
    def show(text: str, fraction: float) -> None:
        check_cancelled()
        frontend.progress(text, fraction)

    yield show


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Yields a function that takes what is being done and the fraction done. The bar goes away afterwards.

    What happens under one bar is one action of the user's.
    """
    frontend = FRONTEND.get()
    place = _in_cell if in_notebook() else _in_terminal if sys.stderr and sys.stderr.isatty() else _in_log
    with user_action(), _in_frontend(frontend) if frontend else place() as show:
        # While a job is awaited, the same news comes again and again.
        yield show if frontend else lru_cache(1)(show)

"""What a result says, apart from where it is shown."""

from ..data import Data, RunData
from .comparison_page import comparison_page
from .parts import Page
from .run_page import run_page


def page(result: Data, most_rows: int | None) -> Page:
    """With no limit on the rows, every detail is given."""
    shown = result.shown
    return run_page(shown, most_rows) if isinstance(shown, RunData) else comparison_page(shown, most_rows)

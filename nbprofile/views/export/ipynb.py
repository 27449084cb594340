"""A notebook that holds a result's runs, and shows them. It runs again anywhere, without the model."""

import re
import textwrap
from typing import Any

import nbformat
import pandas as pd
from nbformat import v4

from ...storage import fileformat
from ..code import repeat
from ..data import Data, RunData
from ..figures import kinds
from ..figures.bundle import figure_bundle
from ..page.content import page
from ..page.notebook import bundles

_OPEN = """\
import base64, gzip, pathlib, tempfile

import nbprofile as nbp

with tempfile.TemporaryDirectory() as folder:
    path = pathlib.Path(folder, "runs.nbprofile")
    path.write_bytes(gzip.decompress(base64.b64decode(RUNS)))
    result = nbp.{function}(path)
result"""


def _as_text(text: str) -> str:
    """Markdown, HTML and MathJax all leave an entity alone."""
    return re.sub(r"[^\w ,.]|_", lambda found: f"&#{ord(found[0])};" if found[0].isprintable() else " ", text)


def _table(table: pd.DataFrame) -> list[dict[str, Any]]:
    return [{"text/html": table.to_html(notebook=True, max_rows=60), "text/plain": repr(table)}]


def notebook(result: Data) -> str:
    is_run = isinstance(result, RunData)
    records = [run.record for run in result.runs]
    cells = [v4.new_markdown_cell(f"# {_as_text(page(result, 1).title)}\n\nThe next cell holds the measured runs.")]

    def add(source: str, shown: list[dict[str, Any]], **metadata: Any) -> None:
        outputs = [v4.new_output("display_data", bundle) for bundle in shown]
        number = sum(cell.cell_type == "code" for cell in cells) + 1
        cells.append(v4.new_code_cell(source, outputs=outputs, execution_count=number, metadata=metadata))

    lines = "\n".join(textwrap.wrap(fileformat.packed(result.contents), 4000))
    add(f'{fileformat.NOTEBOOK_CELL}{lines}\n"""', [], jupyter={"source_hidden": True})
    add(_OPEN.format(function="load" if is_run else "compare"), bundles(result))
    if is_run or len(records) > 1:
        cells.append(v4.new_markdown_cell("## Go on in pandas and Plotly"))
        summary = result.table("summary").T if is_run else result.table("summary")
        add("result.summary.to_frame()" if is_run else "result.summary", _table(summary))
        if any(record["kernels"] for record in records):
            column = "time_ms" if is_run else "delta_ms"
            add(f'result.layers.nlargest(10, "{column}")', _table(result.table("layers").nlargest(10, column)))
            add('result.plot("ops")', [figure_bundle(kinds.plot(result, "ops"))])
    if again := repeat.repeating(result.entries):
        cells.append(v4.new_markdown_cell("## Measure again\n\nWhere the model is at hand, uncomment this."))
        add("\n".join(f"# {line}".rstrip() for line in again.splitlines()[2:]), [])
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return str(nbformat.writes(v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})))

"""A column is one declaration."""

import re
from pathlib import Path

import pytest

import nbprofile
from nbprofile.analysis.layers.columns import LAYER_COLUMNS, LayerColumn
from nbprofile.analysis.summary import COLUMNS, Column
from tests.support.records import compared, record, run

pytestmark = pytest.mark.quick


def test_a_new_summary_column_reaches_the_tables_the_page_and_the_history(monkeypatch, empty_store):
    (empty_store / "runs").mkdir(parents=True)
    stored = run([2.0] * 3)
    stored.export(empty_store / f"runs/{stored.id}.nbprofile")
    assert "double_ms" not in nbprofile.history()
    column = Column("double_ms", "Doubled", "ms", "Twice the latency", lambda run: 2 * run.latency_ms, lambda _: "so")
    monkeypatch.setitem(COLUMNS, column.name, column)
    assert run([2.0] * 3).summary["double_ms"] == 4.0
    assert compared(record([2.0]), record([3.0])).summary["double_ms"].tolist() == [4.0, 6.0]
    assert nbprofile.history()["double_ms"].tolist() == [4.0]
    assert re.search(r"Doubled.*?4\.00 ms", str(run([2.0] * 3)), re.DOTALL)


def test_a_new_layer_column_reaches_the_table(monkeypatch):
    column = LayerColumn(
        "covered", "Covered", "How many", lambda record: [len(k["sources"]) for k in record["kernels"]]
    )
    monkeypatch.setitem(LAYER_COLUMNS, column.name, column)
    assert run([2.0]).layers["covered"].tolist() == [1]


def test_the_docs_name_every_column():
    docs = "".join(path.read_text() for path in Path(__file__).parents[2].glob("docs/*.md"))
    assert [name for name in (*COLUMNS, *LAYER_COLUMNS) if f"`{name}`" not in docs] == []

"""The worked notebook runs in a real kernel, and shows what its text says."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).parents[1] / "examples" / "hillstrom.ipynb"


def test_the_notebook_goes_from_the_file_to_a_list_with_charts(public_data, tmp_path, monkeypatch):
    monkeypatch.setenv("DISCO_DATA", str(public_data))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    checks = """
assert 999 < offers.map(cost).sum() < 1_000.001
assert ours.effects.loc["Womens E-Mail", "low_auuc"] > 0 < theirs.effects.loc["Womens E-Mail", "low_auuc"]
assert parts.abs().mean().idxmax() in ("womens", "mens")
"""
    notebook.cells.append(nbformat.v4.new_code_cell(checks))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum(each.get("text/html", "").count("<img") for each in shown) == 7
    assert sum("image/png" in each for each in shown) == 1

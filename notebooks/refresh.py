"""Executes the notebooks and stores their outputs: python notebooks/refresh.py [NOTEBOOK...]"""

import os
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

HERE = Path(__file__).resolve().parent
WIDGET = "application/vnd.jupyter.widget-view+json"


def is_progress(output):
    """A progress bar, or a warning, which names this run's files."""
    bar = output.output_type == "display_data" and WIDGET in output.data
    return bar or output.get("name") == "stderr"


def execute(path, env=None):
    """Runs in an empty folder. What means nothing without this kernel and machine is left out."""
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        client = NotebookClient(notebook, timeout=300, record_timing=False, store_widget_state=False)
        client.execute(cwd=folder, env=dict(env or os.environ))
    notebook.metadata.language_info = {"name": "python"}
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not is_progress(output)]
            for data in (output.get("data", {}) for output in cell.outputs):
                # A widget is stored as its picture, if it has one.
                if data.pop(WIDGET, None) and "image/png" not in data:
                    data["text/plain"] = "Run this cell to use the widget."
    return notebook


if __name__ == "__main__":
    for path in sys.argv[1:] or sorted(HERE.glob("*.ipynb")):
        nbformat.write(execute(path), path)
        print(Path(path).name)

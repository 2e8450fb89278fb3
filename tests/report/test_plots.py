import sys

import pytest

from tercet.report.plots import Panel, check_plottable, write_plot


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("sizes", [[0], [0, 8, 2**20]])
def test_plot_shows_its_labels(tmp_path, sizes):
    panel = Panel("time", {"ring": [(size, size + 1.0) for size in sizes]}, log_y=True)
    write_plot(tmp_path / "plot.svg", "A title", [panel])
    drawing = (tmp_path / "plot.svg").read_text()
    assert all(f"<!-- {text} -->" in drawing for text in ("A title", "ring", "time", "0 B"))


def test_unknown_format(tmp_path):
    with pytest.raises(ValueError, match=r"plot\.txt: the name must end in \.png"):
        check_plottable(tmp_path / "plot.txt")


def test_missing_matplotlib(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ValueError, match="pip install matplotlib"):
        check_plottable(tmp_path / "plot.png")

"""On 3D axes, a plot is a surface or is refused."""

import pytest
from matplotlib import pyplot

import formulasmooth as fs


@pytest.fixture
def ax():
    return pyplot.figure().add_subplot(projection="3d")


def test_a_density_of_two_variables_is_a_surface_over_its_rows(ax, data, read):
    fit = fs.density("~ x + z", data)
    fit.plot(ax=ax).figure.canvas.draw()
    assert len(read.marks(ax, "surface")) == len(read.marks(ax, "rows")) == 1
    assert ax.get_zlabel() == "Density"
    assert ax.zz_dataLim.x1 == pytest.approx(fit.predict(data).max(), rel=0.1)


def test_a_flat_plot_is_refused(ax, data):
    line, both = fs.lm("y ~ x", data), fs.density("~ x + z", data)
    for draw in (
        line.plot,
        fs.density("~ x", data).plot,
        fs.classify("high ~ x + z", data).plot,
        lambda ax: line.plot("qq", ax=ax),
        lambda ax: fs.overlay(both, both, ax=ax),
    ):
        with pytest.raises(fs.Error, match="ax is 3D"):
            draw(ax=ax)

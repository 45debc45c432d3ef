"""Drawing on matplotlib Axes. These functions take arrays and know nothing of fits."""

from formulasmooth._plots.drawing.canvas import (
    drawn_on,
    legend,
    looks,
    name_axes,
    note,
    panels,
    single,
    title,
)
from formulasmooth._plots.drawing.curves import Cloud

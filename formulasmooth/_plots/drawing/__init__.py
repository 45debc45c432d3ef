"""Drawing on matplotlib Axes. These functions take arrays and know nothing of fits."""

from formulasmooth._plots.drawing.canvas import Look, drawn_on, legend, looks, name_axes, note, panels, single
from formulasmooth._plots.drawing.curves import Cloud, Curve, line

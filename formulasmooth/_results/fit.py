"""What every result shares: the call that made it, and the rows that it used."""

import inspect
import os
import sys
from collections.abc import Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any, Literal, Self, overload

import pandas as pd

from formulasmooth._base.errors import Undefined, remedy, require_known
from formulasmooth._base.public import public, respelt
from formulasmooth._base.threads import serial_blas
from formulasmooth._dask.partitions import is_partitioned
from formulasmooth._formula import PART_ARGUMENTS, Table, update_formula
from formulasmooth._formula.update import has_dot, part_argument, update_part
from formulasmooth._formula.weights import carried_env, for_new_rows
from formulasmooth._report import Block, Notes, Summary, Text, counted, printed
from formulasmooth._results.summary_blocks import brief
from formulasmooth._state import Feature, FitState, coefficients_of, signature

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import NDArray

OnePanel = Literal["residuals", "qq", "scale", "influence", "leverage", "weights", "matrix", "tuning", "path"]
PlotKind = OnePanel | Literal[
    "fit", "terms", "diagnostics", "means", "coefficients", "discriminants", "groups", "quantiles",
    "random_effects", "schoenfeld", "autocorrelation",
]  # fmt: skip


class Fit:
    """A fitted model. It cannot be changed; ``update`` makes another."""

    def __init__(self, state: FitState) -> None:
        self._state = state

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"A fit cannot be changed. To refit, use fit.update({name}=...).")
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle is the saved file and its ``env``, and names only the public ``load``."""
        from formulasmooth._saving import contents  # few programs save a fit, so it is imported late

        return sys.modules["formulasmooth"].load, contents.as_bytes(self._state)

    # A fit never changes, and a copy made as a pickle is would lose the columns that an update may need.
    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __repr__(self) -> str:
        return brief(self._state).to_text()

    def _repr_html_(self) -> str:
        return brief(self._state).to_html()

    if not TYPE_CHECKING:  # or a type checker would accept any misspelt member

        def __getattr__(self, name: str) -> Any:
            if hasattr(type(self), name):  # a property refused, so let it give its own reason
                return getattr(type(self), name).__get__(self)
            if name.startswith("_"):
                raise AttributeError(name)
            if name in ("coef", "tidy", "confint", "vcov"):
                coefficients_of(self._state)  # which says why there are none
            if name in ("hatvalues", "leverage", "edf", "influence"):
                self._state.require(Feature.HAT_VALUES)
            advice = remedy(name, [member for member in dir(self) if not member.startswith("_")])
            raise Undefined(f"The result of {self._state.call.function.__name__} has no {name!r}.{advice}")

    def __init_subclass__(cls) -> None:
        """Make each method of a result class a public call, and hold BLAS in each property too."""
        for name, member in vars(cls).items():
            if inspect.isfunction(member) and not name.startswith("_"):
                setattr(cls, name, public(member))
            elif isinstance(member, property) and member.fget:
                setattr(cls, name, member.getter(serial_blas()(member.fget)))

    @property
    def formula(self) -> str:
        """The formula, as it was given."""
        return self._state.call.formula

    @property
    def nobs(self) -> int:
        """The number of rows used. R: ``nobs``."""
        return self._state.n

    @property
    def design_info(self) -> Any:
        """The ``patsy.DesignInfo`` of the model matrix, with its column names and each term's columns.

        >>> fs.lm("mpg ~ wt + factor(cyl)", fs.datasets.load("mtcars")).design_info.column_names
        ['(Intercept)', 'wt', 'factor(cyl)6', 'factor(cyl)8']
        """
        return self._state.design.design_info()

    @public
    def update(self, formula: str | None = None, **changes: Any) -> Self:
        """Fit again, with another formula, other data or other arguments. R: ``update``.

        A dot in the formula stands for that side of the old one. The ``changes`` are ``data``, or any other
        argument of the model function. In ``zero="~ . + x"`` and the like, the dot is that part's old formula
        if it had one. ``zero=None`` drops the part.

        >>> fit = fs.lm("mpg ~ wt", fs.datasets.load("mtcars"))
        >>> fit.update(". ~ . + hp").formula
        'mpg ~ wt + hp'
        """
        call = self._state.call
        known = signature(call.function).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values()):
            require_known(call.function.__name__, changes, known)
        text = call.formula if formula is None else update_formula(self._state.design, formula)
        for name, part in PART_ARGUMENTS.items():
            if isinstance(change := changes.get(name), str) and (own := self._state.design.parts.get(part)):
                changes[name] = update_part(own, change) if has_dot(change) else change
                changes.setdefault(part_argument(call.options, part), None)  # a hurdle replaces extra zeros
        kept = self._kept_options({"formula": text, **changes})
        old = {"data": call.table, "weights": call.weights, "env": call.env, **kept}
        # What was learnt may depend on the old constants.
        if "env" in changes and "data" not in changes and call.table.learnt:
            old["data"] = call.table.select(call.table.names)
        if "data" in changes and self._state.source.in_memory and not is_partitioned(changes["data"]):
            new = Table.of(changes["data"])
            if "weights" not in changes:
                old["weights"] = for_new_rows(call.weights, call.table, new, "weights", "weights")
            if call.env and "env" not in changes:
                used = tuple(name for name in self._state.design.env_columns if name in text)
                old["env"] = carried_env(call.env, used, call.table, new)
        return call.function(text, **old | respelt(call.function, changes))

    @public
    def save(self, path: str | os.PathLike[str] | IO[bytes], *, rows: bool = True) -> None:
        """Write the fit to a file that ``fs.load`` reads, in this version or a later one. R: ``saveRDS``.

        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fs.lm("dist ~ speed", fs.datasets.load("cars")).save(f"{folder}/cars.fit", rows=False)
        ...     fs.load(f"{folder}/cars.fit").coef.round(2).tolist()
        [-17.58, 3.93]

        Parameters
        ----------
        path : str, PathLike or binary file
            An existing file is replaced, but only once the new one is whole, and keeps its owner, group and
            mode. An open file is written at its position, and stays open.
        rows : bool
            By default the rows and columns that the fit used are attached, with their labels, for its
            diagnostics and for refits. Any model but a local smoother or a density can do without them, and
            still has ``predict(new)`` with intervals, and ``tidy``. A Dask frame's rows are never saved.
        """
        from formulasmooth._saving import contents

        contents.save(self._state, path, rows)

    @overload
    def plot(self, kind: Literal["diagnostics"], *, ax: Any = None, **options: Any) -> "NDArray[Any]": ...
    @overload
    def plot(self, kind: OnePanel, *, ax: Any = None, **options: Any) -> "Axes": ...
    @overload
    def plot(self, kind: PlotKind = ..., *, ax: Any = None, **options: Any) -> "Axes | Any": ...
    @public
    def plot(self, kind: PlotKind = "fit", *, ax: Any = None, **options: Any) -> Any:
        """Draw the fit with matplotlib. R: ``plot``, ``termplot``.

        It returns the Axes that it drew on, or a flat array of them if there are several panels.

        >>> fit = fs.lm("log(dist) ~ poly(speed, 2)", fs.datasets.load("cars"))
        >>> ax = fit.plot()
        >>> ax.get_xlabel(), ax.get_ylabel(), len(fit.plot("diagnostics"))
        ('speed', 'log(dist)', 4)

        Parameters
        ----------
        kind : str
            ``"fit"`` is the data with a curve, surface, decision regions or density, or ``"terms"`` when
            there are too many predictors for that. A survival fit's is its curves. Others are
            ``"terms"``, ``"diagnostics"``, ``"leverage"``, ``"means"``, ``"coefficients"``, ``"tuning"``,
            ``"random_effects"`` and ``"schoenfeld"``. docs/plots.md has every kind, with its options.
        ax : Axes or array of Axes, optional
            Where to draw: one for each panel. By default, a new figure.
        **options
            ``x`` names the data columns to draw along. ``at`` holds other columns at chosen values, or for
            ``"weights"`` gives the points. A regression's ``"fit"`` and ``"terms"`` take ``interval``,
            ``level`` and ``robust`` as ``predict`` does. ``points=False`` hides the rows, and ``color``
            and ``label`` set a curve's.
        """
        from formulasmooth._plots.kinds import plot  # matplotlib is slow to import

        return plot(self._state, kind, ax, options)

    def _kept_options(self, changes: Mapping[str, Any]) -> Mapping[str, Any]:
        """What an update carries over. A tuning value and ``edf`` set one thing, so either replaces both."""
        pair = (self._state.tuning.argument, "edf") if self._state.tuning else ()
        replaced = pair if any(changes.get(name) is not None for name in pair) else ()
        return {name: value for name, value in self._state.call.options.items() if name not in replaced}

    def _glance(self, names: Sequence[str]) -> pd.DataFrame:
        numbers = {name: [getattr(self, name)] for name in names}
        return printed(pd.DataFrame(numbers, index=pd.Index([str(self._state.call)], name="model")))

    def _dropped_lines(self) -> list[str]:
        """R's line on missing rows, and ours on the other rows that were dropped."""
        tally = self._state.source.tally
        counts = {"missingness": tally.n_missing, "zero weight": tally.n_zero_weight}
        counts["a perfect fit by the absorbed factors"] = tally.n_perfect
        return [f"  ({counted(n, 'observation')} deleted due to {why})" for why, n in counts.items() if n]

    def _notes(self) -> list[str]:
        """Sentences for the foot of the summary."""
        return list(self._state.source.tally.notes)

    def _summary(self, *blocks: Block) -> Summary:
        """The blocks, between the call and the notes. A loaded fit without diagnostics gives the reason."""
        source = self._state.source
        notes = [*source.tally.notes, source.why_no_summary] if source.why_no_summary else self._notes()
        shown = (block for block in blocks if not isinstance(block, Text) or block.lines or block.title)
        return Summary((Text([str(source.call)], "Call:"), *shown, Notes(notes)))


def augmented(table: Table, results: Mapping[str, Any]) -> pd.DataFrame:
    """The data with more columns. A name that the data already uses gets a leading dot."""
    out = table.to_pandas()
    for name, values in results.items():
        while name in out.columns:
            name = f".{name}"
        out[name] = values
    return out


def tuning_value(fit: Fit, argument: str) -> Any:
    """The value of a fit's tuning argument, if it has that argument."""
    tuning = fit._state.tuning
    if not tuning or tuning.argument != argument:
        own = f"Its tuning value is {tuning.argument}." if tuning else "It has no tuning value."
        raise Undefined(f"The fit {fit._state.call} has no {argument}. {own}")
    return tuning.value

"""From a saved file to the state of its fit. Only a predictor that holds rows is fitted at once."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, Any, get_type_hints

import numpy as np
import pandas as pd

from formulasmooth._base import Deferred, Error, cached, held_warnings, listing
from formulasmooth._families import Family
from formulasmooth._families.censored import SurvivalFamily
from formulasmooth._formula import Design, ModelFrame, Table, frozen_frame, read_weights
from formulasmooth._formula.env import used_names
from formulasmooth._loading.format1 import converted
from formulasmooth._loading.tags import completed
from formulasmooth._models.absorbed import OnGroupedParts, absorbing
from formulasmooth._models.classify import model as classify
from formulasmooth._models.density.model import density
from formulasmooth._models.gam import smoothers as additive
from formulasmooth._models.gam.model import gam
from formulasmooth._models.glm.model import glm
from formulasmooth._models.joint.state import jointly
from formulasmooth._models.knn.model import knn
from formulasmooth._models.lasso import model as lasso
from formulasmooth._models.linear import ridge
from formulasmooth._models.linear.instruments import TWO_STAGES
from formulasmooth._models.linear.lm import lm
from formulasmooth._models.local.locpoly import locpoly
from formulasmooth._models.local.loess import loess
from formulasmooth._models.mixed import gee, gls, model as mixed
from formulasmooth._models.quantile import model as quantile
from formulasmooth._models.robust import model as robust
from formulasmooth._models.smoothing import fit_smoother
from formulasmooth._models.spline.model import smooth_spline
from formulasmooth._models.survival import state as survival
from formulasmooth._models.survival.functions import clogit, coxph, survreg
from formulasmooth._models.survival.survfit import survfit
from formulasmooth._saving.archive import FIT, ROWS, Archive, Member, reporting_damage
from formulasmooth._saving.codec import decode
from formulasmooth._saving.contents import agree, probe_of_env, probe_without_rows, probed_rows
from formulasmooth._saving.design import design_of
from formulasmooth._saving.source import AttachedSource, LazyTable, SavedSource, refuse
from formulasmooth._saving.values import series
from formulasmooth._smoothing import recalling
from formulasmooth._state import MAXIMUM_LIKELIHOOD, Call, ClassifierState, InMemory, Method, Statistics
from formulasmooth._state.fit import FitState, RegressionState
from formulasmooth._state.normal import LEAST_SQUARES

_REGRESSIONS = lm, ridge.ridge, lasso.lasso, robust.rlm, quantile.rq, glm, gam
_CORRELATED = mixed.lmer, mixed.glmer, gls.gls, gee.gee
_SMOOTHERS = knn, locpoly, loess, smooth_spline, fit_smoother
_OTHERS = classify.classify, density, coxph, survreg, clogit, survfit
_FUNCTIONS = _REGRESSIONS + _CORRELATED + _SMOOTHERS + _OTHERS
MODELS: dict[str, Any] = {model.__name__: model for model in _FUNCTIONS}
# The method of each model whose predictor is saved, if its call alone decides that.
METHODS: dict[str, Callable[[Call], Method]] = {
    "lm": lambda _: LEAST_SQUARES,
    "ridge": lambda _: ridge.METHOD,
    "glm": lambda _: MAXIMUM_LIKELIHOOD,
    "lmer": lambda _: mixed.LINEAR,
    "glmer": lambda _: mixed.GENERALISED,
    "gls": lambda _: gls.METHOD,
    "gee": lambda _: gee.METHOD,
    "rlm": robust.method_of,
    "rq": quantile.method_of,
    "lasso": lasso.method_of,
}
CHANGED = (
    "{} no longer gives the fit that was saved. Any function or class in env must do what it did then. "
    "Otherwise, load it with the version of formulasmooth that saved it."
)


def method_of(call: Call, family: Family, design: Design) -> Method:
    """The traits and refusals of a saved fit, which are always those of this version."""
    if call.function is classify.classify:
        return classify.method_of(call, design)
    if isinstance(family, SurvivalFamily):
        return survival.method_of(family, design)
    if call.function is gam:
        method = additive.method_of(family, design)
        return jointly(method) if family.is_joint else method
    method = TWO_STAGES if design.parsed.instruments else METHODS[call.function.__name__](call)
    method = replace(method, correlated=bool(design.parsed.series))
    if family.is_joint:
        return jointly(absorbing(method, OnGroupedParts) if design.absorbed else method)
    return absorbing(method) if design.absorbed else method


def load(path: str | os.PathLike[str] | bytes | IO[bytes], env: Mapping[str, Any] | None = None) -> Any:
    """Read a fit that ``fit.save`` wrote, in this version or an earlier one. R: ``readRDS``.

    Loading runs no code from the file. The fit has the class that was saved, and no longer needs the file. A
    model with coefficients is not fitted again: they, their covariance and the totals are read. Its
    diagnostics are rebuilt from the saved rows when first asked for. A local smoother or a density is
    rebuilt at once.

    >>> import tempfile
    >>> env = {"kmh": lambda mph: 1.609 * mph}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fs.lm("dist ~ kmh(speed)", fs.datasets.load("cars"), env=env).save(f"{folder}/cars.fit")
    ...     fs.load(f"{folder}/cars.fit", env=env).predict({"speed": [10]}).round(2).tolist()
    [21.74]

    Parameters
    ----------
    path : str, PathLike, bytes or binary file
        The file, or its contents. An open file is read from its position to its end, and stays open.
    env : mapping, optional
        The functions that the formula took from ``env``, and a ``Tunable`` class of your own, by name.
        Constants and columns are in the file.
    """
    archive = Archive(path)
    with reporting_damage(name := archive.name):
        (document, arrays), size = archive.read(FIT), len(archive.content)
        needs, part = document["fit"]["needs"], Member(document["fit"]["contents"], arrays)
        given = used_names(env, needs)
        if lacking := [need for need in needs if need not in given]:
            raise Error(
                f"{name} holds no code, and its fit needs {listing(lacking)}. Give the same again, as in "
                f"fs.load(path, env={{{lacking[0]!r}: ...}})."
            )
        if document["format"] == 1:
            saved, read_rows = converted(part, given, size)
        else:
            saved, read_rows = decode(part, given, size), lambda: decode(archive.read(ROWS), given, size)
        result_class = get_type_hints(MODELS[saved["model"]])["return"]
        return result_class(Restorer(saved, read_rows, name).state())


class Restorer:
    """``saved`` is what a file says of its fit, and ``read_rows`` reads its attachment, if it has one."""

    def __init__(self, saved: Mapping[str, Any], read_rows: Callable[[], Any], name: str) -> None:
        self.saved, self.rows, self.name, self.attached = saved, Deferred(read_rows), name, "length" in saved
        self.env_columns = {key: series(values).array for key, values in saved.get("env_columns", {}).items()}
        env, fields = saved["env"] | self.env_columns, saved["design"]
        if self.attached:
            table = LazyTable(saved["names"], saved["length"], self._table)
        else:
            table = LazyTable(fields["columns"], saved["count"], refuse)
        self.design = design_of(fields, env, table if self.attached else None)
        self.searched = design_of(saved["searched"], env, table) if saved.get("searched") else None
        function, weights = MODELS[saved["model"]], saved["weights"]
        self.call = Call(function, fields["formula"], table, weights, env, saved["options"], saved["printed"])

    def state(self) -> FitState:
        saved = self.saved
        if "env_probe" in saved:
            found = probe_of_env(self.frame) if self.attached else probe_without_rows(self.design)
            self._require(agree(saved["env_probe"], found))
        if saved["predictor"] is None:
            state = self._refitted()
            found = state.predictor.probe(probed_rows(self.frame))
            self._require(agree(saved["probe"], found[: len(saved["probe"])]))
            source = replace(state.source, call=self.call, searched=self.searched)
            return replace(state, source=source, selection=saved["selection"])
        source, family = self._source(), saved["family"]
        rebuilt = Deferred(lambda: source.rebuilt().statistics)
        workings = Deferred(lambda: rebuilt.value.workings)
        self.predictor = completed(saved["predictor"], self.design, lambda: source.rebuilt().predictor)
        return (ClassifierState if saved["model"] == "classify" else RegressionState)(
            source=source,
            method=method_of(self.call, family, self.design),
            predictor=self.predictor,  # type: ignore[arg-type]
            statistics=Statistics(source.n, family, workings, saved["statistics"], rebuilt),
            tuning=saved["tuning"],
            selection=saved["selection"],
        )

    def _require(self, same: bool) -> None:
        if not same:
            raise Error(CHANGED.format(self.name))

    def _source(self) -> SavedSource:
        saved = self.saved
        account = self.call, self.design, saved["tally"], saved["weight_totals"], saved["count"]
        if self.attached:
            rows = Deferred(lambda: InMemory(self.call, self.frame, searched=self.searched))
            return AttachedSource(*account, searched=self.searched, rows=rows, rebuild=self._rebuilt)
        described = {"leverage", "quartiles"} <= saved["statistics"].keys()
        return SavedSource(*account, has_summary=described and saved["model"] in ("lm", "ridge"))

    def _table(self) -> Table:
        with reporting_damage(self.name):
            index = self.rows.value["index"]
            columns = {key: series(values) for key, values in self.rows.value["columns"].items()}
            for key, values in (columns | self.env_columns | {"the table": self.call.table}).items():
                if len(values) != len(index):
                    found = f"{len(values):,} values of {key!r}"
                    raise ValueError(f"it has {len(index):,} row labels, and {found}")
            table = Table.of(pd.DataFrame(columns, pd.RangeIndex(len(index))).set_axis(index)).snapshot()
        tally = self.saved["tally"]
        if tally.n_missing or tally.n_zero_weight or tally.n_perfect:
            table.learnt = (self.searched or self.design).learnt.calls | self.design.learnt.calls
        return table

    @cached
    def frame(self) -> ModelFrame:
        """The saved rows under the saved design."""
        table, weights, own = self.call.table.snapshot(), self.call.weights, self.env_columns
        with self._replaying():
            if (used := self.rows.value["used"]) is not None:
                # A missing weight leaves a row out once it has been evaluated.
                every = np.ones(len(table)) if weights is None else read_weights(weights, table)
                weights = np.where(np.isin(np.arange(len(table)), used), every, np.nan)
            frame = frozen_frame(self.design, table.with_columns(own) if own else table, weights)
        return replace(frame, **self.saved["tally"]._asdict())

    @contextmanager
    def _replaying(self) -> Iterator[None]:
        """Any warnings were given when the model was fitted, and any error means that something changed."""
        with reporting_damage(self.name), held_warnings():
            try:
                yield
            except Error as error:
                raise Error(f"{CHANGED.format(self.name)} Fitting it gave this error: {error}") from error

    def _refitted(self) -> FitState:
        """The model function's fit at all the saved choices. The saved statistics replace its own."""
        saved, call, frame = self.saved, self.call, self.frame
        choices = saved["statistics"].get("choices", {}) | {
            "frame": frame,
            "tuning": saved["tuning"] and saved["tuning"].tuned,
            "terms": getattr(saved["predictor"], "terms", None),
            "theta": getattr(saved.get("family"), "theta", None),
        }
        with self._replaying(), recalling(choices):
            options = call.options | saved["defaults"]
            fit = call.function(call.formula, call.table, weights=call.weights, env=call.env, **options)
        own = fit._state.statistics
        given = own.given | saved["statistics"] | {"choices": own.choices}
        return replace(fit._state, statistics=Statistics(own.n, own.family, own.deferred, given))

    def _rebuilt(self) -> FitState:
        """The same, if it is the fit whose predictor was saved."""
        state = self._refitted()
        with self._replaying():
            probes = [own.probe(probed_rows(self.frame)) for own in (self.predictor, state.predictor)]
        self._require(state.n == self.saved["count"] and agree(*probes))
        return state

"""An additive model whose penalties, variances and constants maximise the marginal likelihood."""

import math
from collections.abc import Mapping
from typing import cast

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Matrix, Vector
from formulasmooth._base.errors import Error
from formulasmooth._base.threads import serial_blas
from formulasmooth._dask.knots import PartitionedRows
from formulasmooth._dask.likelihood import problem_on_partitions
from formulasmooth._engine.maximum import PenalisedFit
from formulasmooth._engine.mixed.fitting import choices_of
from formulasmooth._engine.mixed.marginal import MarginalDeviance, degrees_of_freedom, marginal_optimum
from formulasmooth._families.family import Family
from formulasmooth._families.links import EPS
from formulasmooth._families.response import read_response
from formulasmooth._families.saturated import LOG_TWO_PI
from formulasmooth._models.gam.smooth_tests import smooth_test
from formulasmooth._models.gam.state import method_of, tests_table
from formulasmooth._models.joint.model import ROUGH, JointModel, grouped
from formulasmooth._models.joint.state import at_estimates, coefficients_of_model, joint_state
from formulasmooth._state.call import Call
from formulasmooth._state.regression import RegressionState
from formulasmooth._state.source import InMemory, RowSource
from formulasmooth._terms.additive import build_basis
from formulasmooth._terms.bases.build import read_knots
from formulasmooth._terms.components import Layout
from formulasmooth._terms.penalties import Penalties


@serial_blas()
def joint_gam(call: Call, family: Family, parts: Mapping[str, str], partitioned: bool) -> RegressionState:
    """The fit of a family with further parameters. R: mgcv's extended and general families."""
    method, knots, how = (
        call.options["method"] or "reml",
        call.options["knots"],
        {"response": "any", "smooths": True, "parts": parts},
    )
    if method == "gcv":
        raise Error('GCV does not apply to a family with further parameters. Use method="reml" or "ml".')
    if partitioned:
        spread = problem_on_partitions(call, family, **how).source
        elsewhere = PartitionedRows.of(spread, read_knots(knots, spread.design.all_smooths))
        source, terms = cast(RowSource, spread), build_basis(spread.sample.frame, knots, elsewhere).terms
    else:
        source = InMemory(call, frame := read_response(family, call.frame(random=True, **how))[0])
        terms = build_basis(frame, knots).terms
    model = JointModel.of(source, family, terms, call.options["select"])
    penalties = model.penalties
    if not all(one.edf is None for one in penalties.each):
        raise NotImplementedError

    sizes = _balanced(penalties, model.information())
    given = np.nan_to_num([one.given for one in penalties.each])
    start = model.maximum(penalties.members @ np.where(penalties.chosen, sizes[0], given), ROUGH).coefficients
    basis, rows = grouped(model, start) if source.design.random else (None, None)
    layout, chosen = basis.layout if basis else Layout((), ()), penalties.chosen
    criterion = MarginalDeviance(
        model.objective(rows),
        layout,
        (penalties.members * sizes[1])[:, chosen],
        penalties.members @ given,
        model.integrated if method == "reml" else int(np.sum(~penalties.free)),
        np.pad(start, (sum(map(math.prod, layout.shapes)), 0)),
    )
    if (optimum := marginal_optimum(criterion, np.sqrt(sizes[1] / sizes[0])[chosen])) is None:
        raise model.no_maximum()

    likelihood = at_estimates(model, optimum.solution.fit, rows.groups if rows else None)
    fit, random = likelihood.fit, optimum.components[: len(layout.terms)]
    given[chosen] = (
        sizes[1][chosen] / np.array([own.sd.item() for own in optimum.components[len(random) :]]) ** 2
    )
    edf, ranks = (
        np.bincount(penalties.owners + 1, own, len(terms) + 1)[1:].astype(float)
        for own in (degrees_of_freedom(fit)[1], _ranks(fit))
    )
    free = criterion.integrated - int(np.sum(~penalties.free))
    volume = sum(own.log_volume for own in model.parts.values()) if free else 0.0
    return joint_state(
        method_of(family),
        likelihood,
        coefficients_of_model(model, fit, edf.tolist()),
        fit.covariance_root,
        basis,
        random,
        term_centres=0.0,
        comparison_df=lambda own: own.edf + float(np.sum(ranks - edf)),
        smooth_tests=lambda _: _smooth_tests(model, fit, edf, ranks),
        criterion=method,
        score=(optimum.value - free * LOG_TWO_PI) / 2 - volume,
        converged=True,
        penalties={one.name: size for one, size in zip(penalties.each, given.tolist(), strict=True)},
        choices=choices_of(optimum),
    )


def _balanced(penalties: Penalties, information: Vector) -> Matrix:
    """For each penalty, the sizes at which it halves a typical one of its axes, and the smoothest of them."""
    logs = np.log(np.maximum(information, EPS))
    ratios = [
        logs[own > 0] - np.log(own[own > 0]) if own.any() else np.zeros(1) for own in penalties.members.T
    ]
    return np.exp([[np.quantile(own, 0.6) for own in ratios], [own.max() for own in ratios]])


def _ranks(fit: PenalisedFit) -> Vector:
    """Each dense axis's entry on the diagonal of ``2 F - F F``, where that of F is its edf."""
    (q, m), shrunk = fit.sizes, np.sqrt(fit.penalty)[:, None] * fit.joint_root(fit.root)
    return 1 - np.einsum("ij,ij->i", shrunk[q : q + m] @ (shrunk.T @ shrunk), shrunk[q : q + m])


def _smooth_tests(model: JointModel, fit: PenalisedFit, edf: Vector, ranks: Vector) -> pd.DataFrame:
    found, (q, m) = [], fit.sizes
    for number, term in enumerate(model.terms):
        own = np.flatnonzero(model.penalties.owners == number)
        back = np.linalg.pinv(model.axes[term.columns][:, own])
        values, vectors = np.linalg.eigh(fit.sums.information[np.ix_(own, own)])
        x = (vectors * np.sqrt(np.abs(values))).T @ back
        spread = x @ model.axes[term.columns, :m]
        found.append(
            smooth_test(
                spread @ fit.coefficients[q : q + m],
                spread @ fit.covariance_root(),
                ranks[number],
                math.inf,
                x[:, 0],
            )
        )
    return tests_table(model.terms, edf, found, known=True)

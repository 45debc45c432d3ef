"""The parts of a mixed model's summary, laid out as lmerTest's are."""

import numpy as np

from formulasmooth._base import Matrix, listing
from formulasmooth._engine.mixed.fitting import is_doubtful
from formulasmooth._engine.mixed.laplace import LaplaceDeviance
from formulasmooth._engine.mixed.quadrature import is_integrable
from formulasmooth._models.glm.overdispersion import overdispersion_notes
from formulasmooth._models.joint.report import criteria_block
from formulasmooth._models.mixed.effects import correlations, term_names
from formulasmooth._report import Block, TableBlock, Text, quartile_table, quartiles, together
from formulasmooth._state import Estimates, FitState, RegressionState, predictor_of

MOST_CORRELATED = 12  # lme4 prints the correlations of no more fixed effects than this


def criterion_block(state: RegressionState) -> Block:
    """The REML criterion, or the information criteria of a fit by maximum likelihood."""
    if state.method.additive_errors and state.call.options["reml"]:
        return Text([f"REML criterion at convergence: {-2 * state.statistics.log_likelihood:.1f}"])
    return criteria_block(state)


def linear_heading(state: RegressionState, model: str, chosen: Estimates) -> list[Block]:
    """How a linear model was fitted and tested, and its criterion."""
    method = "REML" if state.call.options["reml"] else "maximum likelihood"
    tests = "" if chosen.name else ". t-tests use Satterthwaite's method"
    return [Text([f"{model} fit by {method}{tests}"]), criterion_block(state)]


def scaled_residuals(state: RegressionState) -> Block:
    return quartile_table("Scaled residuals:", quartiles(state.rows.pearson / state.sigma))


def random_block(state: FitState, dropped: list[str]) -> Block:
    """Each variance, its root and its correlations, and then the numbers of rows and of levels."""
    terms, groups, names, variances, others = predictor_of(state).basis.terms, [], list[str](), [], []
    for term, group, own in zip(terms, term_names(terms), predictor_of(state).covariances(), strict=True):
        groups += [group, *[""] * (len(own) - 1)]
        names += term.column_names
        variances += own.diagonal().tolist()
        others += [" ".join(_correlation(r, 2) for r in row[:a]) for a, row in enumerate(correlations(own))]
    if state.method.additive_errors:
        groups, names, others = [*groups, "Residual"], [*names, ""], [*others, ""]
        variances.append(state.statistics.dispersion)
    columns = [["Groups", *groups], ["Name", *names]]
    for heading, values in (("Variance", variances), ("Std.Dev.", np.sqrt(variances))):
        shown = together(values)
        columns.append([heading, *(text.rjust(max(map(len, shown))) for text in shown)])
    columns += [["Corr", *others]] * any(others)
    padded = [[text.ljust(max(map(len, column))) for text in column] for column in columns]
    levels = {term.group: len(term.grouping) for term in terms}
    sizes = "; ".join(f"{group}, {count}" for group, count in levels.items())
    lines = [f" {' '.join(row)}".rstrip() for row in zip(*padded, strict=True)]
    footer = [f"Number of obs: {state.n}, groups:  {sizes}", *dropped]
    headings, *cells = zip(*columns[1:], strict=True)
    return TableBlock("Random effects:", headings, cells, groups, footer, [*lines, *footer])


def _correlation(value: float, digits: int) -> str:
    return ("NaN" if np.isnan(value) else f"{round(value, digits) + 0.0:.{digits}f}").rjust(digits + 3)


def fixed_correlation_blocks(names: list[str], root: Matrix) -> list[Block]:
    """The lower triangle of the correlations of the fixed effects, unless there are too many to read."""
    kept = np.flatnonzero(~np.isnan(root).any(axis=1))
    if not 1 < len(kept) <= MOST_CORRELATED:
        return []
    matrix = correlations(root[kept] @ root[kept].T)
    return [triangle_block("Correlation of Fixed Effects:", [names[j] for j in kept], matrix)]


def triangle_block(title: str, labels: list[str], matrix: Matrix) -> Block:
    """The lower triangle of a correlation matrix."""
    cells = [[_correlation(r, 3) * (b < a) for b, r in enumerate(row[:-1])] for a, row in enumerate(matrix)]
    headings = [name.replace("(Intercept)", "(Intr)") for name in labels[:-1]]
    return TableBlock(title, headings, cells[1:], labels[1:])


def quadrature_notes(state: FitState) -> list[str]:
    """A note, if Laplace's approximation was found wanting."""
    search, points = state.workings.own, state.statistics.choices["quadrature"]
    unchecked = isinstance(search.criterion, LaplaceDeviance) and not is_integrable(search.criterion.layout)
    if unchecked and is_doubtful(search.criterion, search.optimum):
        return [
            "Laplace's approximation is poor for these groups, which vary widely and say little each, so the "
            "estimates may be far from the likelihood's maximum. Quadrature corrects that for a model with "
            "one grouping factor and one or two effects."
        ]
    if points == 1 or state.call.options.get("quadrature", "auto") != "auto":
        return []
    return [
        "Laplace's approximation would move an estimate by over a quarter of its standard error, so the fit "
        f"uses adaptive quadrature with {points} points. For lme4's default, use quadrature=1."
    ]


def dispersion_notes(state: RegressionState) -> list[str]:
    """The note of a ``glm`` on overdispersion, with the remedies that a mixed model has."""
    remedy = "a random term with a level for each row"
    if not state.family.is_proportion:
        remedy = f'family="negative_binomial", or {remedy}'
    return overdispersion_notes(state, remedy)


def singular_notes(state: FitState) -> list[str]:
    """A sentence for each term whose covariance is singular."""
    notes = []
    for term, component in zip(predictor_of(state).basis.terms, predictor_of(state).components, strict=True):
        names, group, rank = term.column_names, term.group, int(np.count_nonzero(component.sd))
        if rank == len(names):
            continue
        if rank == 0:
            what = f"the variance of {listing(names)} between the levels of {group} is zero"
            remedy = "The fit is the same without that random term."
        else:
            relation = "perfectly correlated" if rank == 1 else "linearly dependent"
            what = f"the random effects {listing(names)} of {group} are {relation}"
            remedy = "The data support a term with fewer columns, or one with ||."
        notes.append(f"The fit is singular: {what}. {remedy}")
    return notes


def component_notes(state: FitState) -> list[str]:
    """The same, and a sentence if some components are not identified."""
    notes = singular_notes(state)
    if state.workings.own and not state.workings.own.curvature.identified:
        notes.append(
            "The data cannot tell some of the variance components apart: other values fit equally well. "
            "Two terms may group the rows alike, or a random slope may be constant within its groups."
        )
    return notes

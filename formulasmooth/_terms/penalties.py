"""An additive model's penalties, along axes in which all of them are diagonal.

One change of basis serves all the penalties of a term: a tensor product's commute, and that of
``select=True`` acts where the others are zero. Penalties of very different sizes then never mix, which is
what the reparametrisation in Wood (2011, appendix B) achieves anew for each set of penalties.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from formulasmooth._base import Error, Mask, Matrix, Positions, Vector
from formulasmooth._terms.additive import PenalisedTerm

NO_SHARE = 1e-13  # a smaller share of the penalty on an axis is rounding error
OFF_DIAGONAL = 1e-4  # a larger entry beside shares that add up to 1 is not rounding error


class Penalty(NamedTuple):
    """One penalty, whose size is one of mgcv's ``sp``."""

    name: str
    term: int  # the position of its term among the smooths
    columns: slice
    diagonal: Vector  # of its matrix, over those columns
    given: float  # its size, or NaN if that is to be found
    edf: float | None  # the edf that it must give its term


@dataclass(frozen=True, eq=False)
class Penalties:
    """The coefficients are ``axes @ b``, and the penalty is ``(members @ sizes) @ b**2``.

    The penalised axes come first. The others are orthonormal, and start with the ordinary terms' columns.
    """

    each: tuple[Penalty, ...]
    axes: Matrix  # shape (columns, axes)
    members: Matrix  # shape (axes, penalties)
    owners: Positions  # the term of each axis, or -1 for an ordinary column

    @classmethod
    def of(cls, terms: Sequence[PenalisedTerm], p: int, select: bool) -> "Penalties":
        """The penalties of a basis's terms, among its p columns."""
        axes, owners, each, members = np.eye(p), np.full(p, -1), [], []
        for number, term in enumerate(terms):
            owners[term.columns] = number
            if not term.roots:
                continue
            axes[term.columns, term.columns], along, own = _of_term(term, select)
            for i, (diagonal, size) in enumerate(zip(along, [*term.smooth.sp, None], strict=False)):
                name = f"{term.name}{i + 1 if len(along) > 1 else ''}"
                given = math.nan if size is None else size
                each.append(Penalty(name, number, term.columns, own[i], given, term.smooth.edf))
                members.append(np.zeros(p))
                members[-1][term.columns] = diagonal * (size != 0)
        whole = cls(tuple(each), axes, np.reshape(members, (len(each), p)).T, owners)
        return whole.along(np.argsort(whole.free, kind="stable"))

    def along(self, kept: Positions) -> "Penalties":
        """The penalties on these axes alone."""
        return replace(self, axes=self.axes[:, kept], members=self.members[kept], owners=self.owners[kept])

    def with_given(self, logs: Vector) -> Vector:
        """These log sizes, but for those that are given. One of size zero has no members, so any will do."""
        given = np.array([math.log(one.given or 1) for one in self.each])
        return np.where(np.isnan(given), logs, given)

    @property
    def free(self) -> Mask:
        """Which axes have no penalty."""
        return self.members.sum(axis=1) == 0

    @property
    def chosen(self) -> Mask:
        """Which penalties the criterion chooses."""
        return np.array([math.isnan(one.given) and one.edf is None for one in self.each], dtype=bool)


def _of_term(term: PenalisedTerm, select: bool) -> tuple[Matrix, list[Vector], list[Vector]]:
    """A term's axes, and the diagonal of each penalty along them and in the term's own columns."""
    axes, along = _diagonalise(term)
    own = [np.sum(root**2, axis=0) for root in term.roots]
    if term.smooth.edf is not None:  # one number can settle only one size, which the penalties then share
        return axes, [np.sum(along, axis=0)], [np.sum(own, axis=0)]
    if select and term.null_dim:
        null = ~np.any(along, axis=0)
        return axes, [*along, null.astype(float)], [*own, np.sum(axes[:, null] ** 2, axis=1)]
    return axes, along, own


def _diagonalise(term: PenalisedTerm) -> tuple[Matrix, list[Vector]]:
    roots, width = term.roots, term.functions.width
    if all(np.count_nonzero(root, axis=1).max() <= 1 for root in roots):
        return np.eye(width), [np.sum(root**2, axis=0) for root in roots]
    (left, lengths, right), rank = np.linalg.svd(np.vstack(roots)), width - term.null_dim
    axes, null = right.T, np.zeros(term.null_dim)
    if len(roots) == 1:
        return axes, [np.r_[lengths[:rank] ** 2, null]]
    # Where their sum is the identity the penalties commute, so a mixture without ties has their eigenvectors.
    ends = np.cumsum([len(root) for root in roots[:-1]])
    parts = [part.T @ part for part in np.split(left[:, :rank], ends)]
    rotation = np.linalg.eigh(np.tensordot(np.sqrt(np.arange(len(parts))), parts, 1))[1]
    parts = [rotation.T @ part @ rotation for part in parts]
    if max(np.abs(part - np.diag(part.diagonal())).max() for part in parts) > OFF_DIAGONAL:
        raise Error(
            f"The penalties of {term.name} cannot be told apart, because it overlaps with other smooths of "
            "its variables. Write the interaction with ti(), or use a smaller k."
        )
    axes[:, :rank] = axes[:, :rank] / lengths[:rank] @ rotation
    return axes, [np.r_[part.diagonal() * (part.diagonal() > NO_SHARE), null] for part in parts]

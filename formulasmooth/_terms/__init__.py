"""Smooth and grouped terms: their columns and their penalties."""

from formulasmooth._terms.additive import BasisPoints, PenalisedTerm, build_basis, part_columns
from formulasmooth._terms.bases.build import Eliminated, Indicators, Products, read_knots
from formulasmooth._terms.combined import CombinedBasis, with_columns
from formulasmooth._terms.grouped import Layout, MixedBasis, PrincipalAxes, Rotation

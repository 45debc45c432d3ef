"""The distributions of a response, one in each file, and their links."""

from formulasmooth._families.density import Density, Distribution
from formulasmooth._families.family import Family
from formulasmooth._families.joint import JointFamily, with_parts
from formulasmooth._families.links import Identity, Link, Log, Logit
from formulasmooth._families.negative_binomial import NegativeBinomial
from formulasmooth._families.poisson import Poisson
from formulasmooth._families.response import read_response, response_rows

__all__ = [
    "Density", "Distribution", "Family", "Identity", "JointFamily", "Link", "Log", "Logit",
    "NegativeBinomial", "Poisson", "read_response", "response_rows", "with_parts",
]  # fmt: skip

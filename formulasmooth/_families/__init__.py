"""The distributions of a response, one in each file, and their links."""

from formulasmooth._families.density import Density, Distribution
from formulasmooth._families.family import Derivatives, Family
from formulasmooth._families.gamma import Gamma
from formulasmooth._families.joint import JointFamily, with_parts
from formulasmooth._families.links import EPS, Identity, Link, Log, Logit
from formulasmooth._families.negative_binomial import NegativeBinomial
from formulasmooth._families.poisson import Poisson
from formulasmooth._families.response import read_response, response_rows
from formulasmooth._families.tweedie import Tweedie

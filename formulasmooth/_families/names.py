"""The families by the names that users give."""

import math

from formulasmooth._base import Error, is_number, one_of, positive
from formulasmooth._families.beta import Beta
from formulasmooth._families.binomial import Binomial, QuasiBinomial
from formulasmooth._families.family import Family
from formulasmooth._families.gamma import Gamma, InverseGaussian
from formulasmooth._families.gaussian import Gaussian
from formulasmooth._families.negative_binomial import NegativeBinomial
from formulasmooth._families.poisson import Poisson, QuasiPoisson
from formulasmooth._families.student_t import StudentT
from formulasmooth._families.tweedie import Tweedie

OF_COUNTS = Binomial, QuasiBinomial, Poisson, QuasiPoisson, NegativeBinomial
CONTINUOUS = Tweedie, Gamma, InverseGaussian, Gaussian, Beta, StudentT
FAMILIES: dict[str, type[Family]] = {family.name: family for family in (*OF_COUNTS, *CONTINUOUS)}
R_FAMILIES = {
    **dict.fromkeys(["nbinom2", "nb", "negbin"], '"negative_binomial"'),
    "nbinom1": '"negative_binomial", or "quasipoisson" for a variance in proportion to the mean',
    "truncated_poisson": '"poisson" with hurdle="~ 1"',
    "truncated_nbinom2": '"negative_binomial" with hurdle="~ 1"',
    **dict.fromkeys(["zip", "ziplss"], '"poisson" with hurdle="~ 1", or with zero="~ 1" for extra zeros'),
    "zigamma": '"gamma" with hurdle="~ 1"',
    **dict.fromkeys(["beta_family", "betar"], '"beta"'),
    **dict.fromkeys(["scat", "t_family"], '"student_t"'),
    "tw": '"tweedie"',
    "gaulss": '"gaussian" with dispersion="~ x"',
    "gammals": '"gamma" with dispersion="~ x"',
}


def family_named(
    name: str, link: str | None = None, *, theta: float | None = None, power: float | None = None
) -> Family:
    """The family that a user names, in either case or with R's dots, with the named link or its default."""
    spelt = name.lower().replace(".", "_") if isinstance(name, str) else ""
    if spelt in R_FAMILIES:
        raise Error(f"family={name!r} is R's name. Use family={R_FAMILIES[spelt]}.")
    family = FAMILIES[one_of("family", spelt if spelt in FAMILIES else name, FAMILIES)]
    links = {choice.name: choice for choice in family.links}
    if link is not None and not (isinstance(link, str) and link in links):
        choices = ", ".join(map(repr, links))
        raise Error(f"link={link!r} does not go with family={name!r}. Choose from {choices}.")
    for argument, value, owner in (("theta", theta, NegativeBinomial), ("power", power, Tweedie)):
        if value is not None and family is not owner:
            raise Error(
                f"{argument}={value!r} belongs to family={owner.name!r}, not to family={name!r}. "
                "Leave it out, or change the family."
            )
    chosen = links[link]() if link else family.links[0]()
    if power is not None and not (is_number(power) and 1 < power < 2):
        raise Error(
            f"The tweedie family needs power= strictly between 1 and 2, such as 1.5, not {power!r}. "
            "It is the power of the mean in the variance; leave it out to estimate it. For 1, 2 or 3, use "
            '"quasipoisson", "gamma" or "inverse_gaussian".'
        )
    if family is Tweedie:
        return Tweedie(chosen, math.nan if power is None else float(power))
    return family(chosen) if theta is None else NegativeBinomial(chosen, positive("theta", theta), False)

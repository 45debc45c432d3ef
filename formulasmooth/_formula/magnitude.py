"""The range of magnitudes in which a response's sums of squares can be computed."""

from formulasmooth._base.errors import Error
from formulasmooth._formula.design import Design

# float64 spans 1e-308 to 1e308. This leaves room to square residuals of quite another size.
LARGEST_NORM = 1e140


def require_squares(design: Design, norm: float) -> None:
    """Refuse a response with this weighted norm if its sums of squares would overflow or round to zero."""
    if norm and not 1 / LARGEST_NORM < norm < LARGEST_NORM:
        raise Error(
            f"The response {design.response} is too {'small' if norm < 1 else 'large'} for float64 to hold "
            f"its sums of squares: its weighted norm is {norm:.0e}, and must be between "
            f"{1 / LARGEST_NORM:.0e} and {LARGEST_NORM:.0e}. Change its units, or those of the weights."
        )

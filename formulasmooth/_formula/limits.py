"""How large a formula, its model matrix and its response may be."""

from formulasmooth._base import Error, require_memory

MAX_COLUMNS = 20_000  # the triangular factor of so many columns takes 3.2 GB
MAX_NESTING = 100  # this keeps parsing and evaluation within Python's recursion limit
# float64 spans 1e-308 to 1e308. This leaves room to square residuals of quite another size.
LARGEST_NORM = 1e140


def require_room(rows: int, columns: int) -> None:
    """Refuse a basis that is too wide, or too large for memory, before it is made."""
    if columns > MAX_COLUMNS:
        raise Error(f"This term asks for more than {MAX_COLUMNS:,} columns, the limit for a model.")
    require_memory(rows * columns, f"This term, with {columns:,} columns,", "Ask for fewer columns.")


def require_squares(response: str | None, norm: float) -> None:
    """Refuse a response with this weighted norm if its sums of squares would overflow or round to zero."""
    if norm and not 1 / LARGEST_NORM < norm < LARGEST_NORM:
        raise Error(
            f"The response {response} is too {'small' if norm < 1 else 'large'} for float64 to hold "
            f"its sums of squares: its weighted norm is {norm:.0e}, and must be between "
            f"{1 / LARGEST_NORM:.0e} and {LARGEST_NORM:.0e}. Change its units, or those of the weights."
        )

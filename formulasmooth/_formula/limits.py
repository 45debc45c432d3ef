"""How large a formula and its model matrix may be."""

from formulasmooth._base.arrays import require_memory
from formulasmooth._base.errors import Error

MAX_COLUMNS = 20_000  # the triangular factor of so many columns takes 3.2 GB
MAX_NESTING = 100  # this keeps parsing and evaluation within Python's recursion limit


def require_room(rows: int, columns: int) -> None:
    """Refuse a basis that is too wide, or too large for memory, before it is made."""
    if columns > MAX_COLUMNS:
        raise Error(f"This term asks for more than {MAX_COLUMNS:,} columns, the limit for a model.")
    require_memory(rows * columns, f"This term, with {columns:,} columns,", "Ask for fewer columns.")

"""How large a formula and its model matrix may be."""

from formulasmooth._base.arrays import require_memory
from formulasmooth._base.errors import Error

MAX_COLUMNS = 20_000
MAX_NESTING = 100


def require_room(rows: int, columns: int) -> None:
    """Refuse a basis that is too wide, or too large for memory, before it is made."""
    if columns > MAX_COLUMNS:
        raise Error(f"This term asks for more than {MAX_COLUMNS:,} columns, the limit for a model.")
    require_memory(rows * columns, f"This term, with {columns:,} columns,", "Ask for fewer columns.")

"""How large a label table may be."""

from core.errors import MorphoscopeError

MAX_BYTES = 50_000_000
MAX_UNPACKED_BYTES = 200_000_000
MAX_ROWS = 200_000
MAX_COLUMNS = 2_000
MAX_CELLS = 10_000_000
# A workbook's styles and texts are loaded whole. Excel itself stops at some 65,000 styles.
MAX_TAGS = {"styles.xml": 1_000_000, "sharedStrings.xml": 8_000_000}


def require_within(file_name: str, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise MorphoscopeError(
            f"{file_name} has more than {limit:,} {unit}, the most that a label table may have. "
            "Save only the rows and columns that you need."
        )

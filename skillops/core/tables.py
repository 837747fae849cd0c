import re

# Excel spills a cell of over 32,767 UTF-16 units into the next row, where it could start with anything.
MAX_CELL_UNITS = 32_700


_FORMULA = re.compile(r"[\t\r\n']|\s*[-=+@＝＋－＠]")


# What a spreadsheet would rewrite: 007, a long id, 12e45, version 1.10, or 3-4 as a date.
_NUMERIC = re.compile(r"0\d+|\d{12,}|\d*\.\d+|[\d.]+[eE][-+]?\d+|\d+(?:[-/:]\d+){1,2}")


def escape_cell(value: object) -> object:
    """Text that a spreadsheet would run or rewrite gets a leading apostrophe."""
    if not isinstance(value, str):
        return value
    if len(value) * 2 > MAX_CELL_UNITS and len(units := value.encode("utf-16-le")) > 2 * MAX_CELL_UNITS:
        value = (
            units[: 2 * MAX_CELL_UNITS].decode("utf-16-le", errors="ignore") + "…[cut; whole in JSON Lines]"
        )
    return f"'{value}" if _FORMULA.match(value) or _NUMERIC.fullmatch(value.strip()) else value

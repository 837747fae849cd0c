from typing import Any


def read(given: Any, *, column: str = "") -> list[str]:
    return given.split() if isinstance(given, str) else [str(one) for one in given]

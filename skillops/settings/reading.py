"""Reading a variable, with an error that names it."""

import environ
from django.core.exceptions import ImproperlyConfigured

env = environ.Env()
MIB = 1024 * 1024


def count(name: str, default: int) -> int:
    text = env.str(name, str(default)).strip()
    if not text.isdecimal() or int(text) < 1:
        raise ImproperlyConfigured(f"{name} must be a whole number above 0, not {text!r}")
    return int(text)


def rate(name: str, default: float) -> float:
    text = env.str(name, str(default)).strip().replace(",", ".")
    if not text.replace(".", "", 1).isdecimal() or float(text) == 0:
        raise ImproperlyConfigured(f"{name} must be a number above 0, such as {default}, not {text!r}")
    return float(text)

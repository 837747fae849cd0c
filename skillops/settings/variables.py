"""Declares and reads the SKILLOPS_* environment variables. An invalid value raises an error that names it."""

from typing import NamedTuple
from urllib.parse import urlsplit

import environ
from django.core.exceptions import ImproperlyConfigured

env = environ.Env()
MIB = 1024 * 1024


class Variable(NamedTuple):
    name: str
    default: str
    description: str  # Markdown, for docs/reference/settings.md
    section: str


declared: dict[str, Variable] = {}  # every variable, by name


class Section(NamedTuple):
    """A heading of the settings reference. Each method declares a variable under it."""

    title: str

    def declare(self, name: str, default: object, description: str) -> None:
        declared[name] = Variable(name, str(default), description, self.title)

    def text(self, name: str, default: str, description: str) -> str:
        self.declare(name, default, description)
        return env.str(name, default)

    def comma_list(self, name: str, description: str) -> list[str]:
        self.declare(name, "", description)
        return env.list(name, default=[])

    def flag(self, name: str, description: str) -> bool:
        """Off unless the value is clearly true."""
        self.declare(name, "false", description)
        return env.bool(name, False)

    def strict_flag(self, name: str, default: str, description: str) -> bool:
        """Unlike `flag`, this refuses a typo such as "ture" instead of reading it as false."""
        text = self.text(name, default, description).strip().lower() or default
        if text not in ("true", "on", "yes", "1", "false", "off", "no", "0"):
            raise ImproperlyConfigured(f"{name} must be true or false, not {text!r}")
        return text in ("true", "on", "yes", "1")

    def positive_int(self, name: str, default: int, description: str) -> int:
        text = self.text(name, str(default), description).strip()
        if not text.isdecimal() or int(text) < 1:
            raise ImproperlyConfigured(f"{name} must be a whole number above 0, not {text!r}")
        return int(text)

    def positive_float(self, name: str, default: float, description: str) -> float:
        text = self.text(name, str(default), description).strip().replace(",", ".")
        if not text.replace(".", "", 1).isdecimal() or float(text) == 0:
            raise ImproperlyConfigured(f"{name} must be a number above 0, such as {default}, not {text!r}")
        return float(text)

    def choice(self, name: str, default: str, choices: list[str], description: str) -> str:
        choice_list = ", ".join(f"`{choice}`" for choice in choices)
        text = self.text(name, default, f"One of {choice_list}. {description}").strip() or default
        for choice in choices:
            if choice.lower() == text.lower():
                return choice
        raise ImproperlyConfigured(f"{name} must be one of {', '.join(choices)}, not {text!r}")

    def url(self, name: str, schemes: list[str], description: str) -> str:
        """The errors never quote the value, because it may hold a password."""
        text = self.text(name, "", description).strip()
        if text and text.partition("://")[0] not in schemes:
            raise ImproperlyConfigured(f"{name} must start with {' or '.join(f'{s}://' for s in schemes)}")
        try:
            _ = urlsplit(text).port
        except ValueError:
            message = f"{name} is no URL; percent-encode / ? # and @ in its password"
            raise ImproperlyConfigured(message) from None
        return text

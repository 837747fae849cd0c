"""Collects the errors and warnings about definitions, so that one attempt shows all of them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from skillops.core.errors import InvalidRequest

MAX_SHOWN = 10  # problems in an exception's text
MAX_ERRORS = 1000  # parsing stops after this many


@dataclass(frozen=True)
class Problem:
    file: str
    field: str
    message: str

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.file, self.field, self.message)))


class InvalidDefinitions(InvalidRequest):
    def __init__(self, problems: Sequence[Problem]) -> None:
        text = "\n".join(map(str, problems[:MAX_SHOWN])) + ("\n…" if problems[MAX_SHOWN:] else "")
        super().__init__(text, field=problems[0].field)
        self.problems = list(problems)


@dataclass
class ProblemLog:
    errors: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    def error(self, file: str, field: str, message: str) -> None:
        if len(self.errors) >= MAX_ERRORS:
            raise InvalidDefinitions(self.errors)
        self.errors.append(Problem(file, field[:300], message))

    def warn(self, file: str, field: str, message: str) -> None:
        self.warnings.append(Problem(file, field[:300], message))

    @contextmanager
    def at(self, file: str = "", field: str = "") -> Iterator[None]:
        """Log an InvalidRequest from the block as an error in this file and field, and carry on.

        If the error names a nested field, that name is appended to `field`.
        """
        try:
            yield
        except InvalidDefinitions as nested_error:
            for problem in nested_error.problems:
                self.error(problem.file or file, _join_path(field, problem.field), problem.message)
        except InvalidRequest as error:
            self.error(file, field if error.field == field else _join_path(field, error.field), str(error))

    def refuse_if_any(self) -> None:
        if self.errors:
            raise InvalidDefinitions(self.errors)


def _join_path(path: str, key: str) -> str:
    return f"{path}.{key}" if path and key and key[0] != "[" else path + key

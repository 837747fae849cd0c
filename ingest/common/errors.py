"""The error for input that intake rejects."""

from skillops.core.errors import InvalidRequest
from skillops.operations.models import Reason


class InvalidInput(InvalidRequest):
    """Unusable input. The status page counts it under `reason`.

    `message` goes to the sender, and may quote the input. If it does, also give a `safe_message` without the
    quotation: the safe message is stored, and is never masked.
    """

    def __init__(
        self, message: str, reason: Reason = Reason.INVALID_VALUE, *, field: str = "", safe_message: str = ""
    ) -> None:
        super().__init__(message, field=field)
        self.reason, self.safe_message = reason, safe_message or message

    @property
    def full_message(self) -> str:
        return f"{self.field} {self}".strip()

    @property
    def example(self) -> str:
        """What the status page shows as the latest rejection for this reason."""
        if self.reason != Reason.TOO_DEEP:
            return f"{self.field} {self.safe_message}".strip()
        # Name only a standard field: any other name is the sender's own text, which must not be stored.
        is_standard_field = self.field in ("params", "result", "attributes")
        return self.full_message if is_standard_field else self.safe_message


def too_deep(limit: int, *, subject: str = "", field: str = "") -> InvalidInput:
    problem = f"nested more than {limit} deep"
    return InvalidInput(f"{subject} is {problem}".strip(), Reason.TOO_DEEP, field=field, safe_message=problem)

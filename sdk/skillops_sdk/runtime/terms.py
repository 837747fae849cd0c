"""What a call inherits from whatever made it."""

import math
import time
from dataclasses import dataclass

from skillops_sdk.runtime.turns import Turn
from skillops_sdk.spans import Caller


@dataclass(frozen=True)
class Terms:
    caller: Caller
    key: str = ""
    confirmed: bool | None = None  # None where the application does not ask for confirmations
    deadline: float = math.inf  # on the monotonic clock
    depth: int = 0
    turn: Turn | None = None  # of the nearest call above that holds this user's turn to write
    key_by_params: bool = False  # the key is a whole request's, and the repaired params tell its calls apart
    fault: str = ""  # what is already known to be wrong with the params
    context: str = ""  # the request that it was chosen for, where that is not its trace's

    @property
    def left_s(self) -> float:
        return self.deadline - time.monotonic()

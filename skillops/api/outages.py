"""Telling a store that is down from a fault in the code."""

import logging

from django.db import InterfaceError, OperationalError
from django.utils.translation import gettext as _

from skillops.core.errors import Unavailable

log = logging.getLogger(__name__)


def behind(error: BaseException | None) -> Unavailable | None:
    """The outage that an error stands for, if any."""
    if isinstance(error, OperationalError | InterfaceError):
        # The driver's words name hosts and users, and the caller may be anyone.
        log.warning("The database is not answering: %s", " ".join(str(error).split()))
        return Unavailable(_("The database is not answering."))
    return error if isinstance(error, Unavailable) else None

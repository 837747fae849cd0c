"""Runs in the reader's language."""

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from skillops.evals.models import Run

STALE = {
    "cases": gettext_lazy("The cases have changed since."),
    "router": gettext_lazy("The router has changed since."),
    "catalogue": gettext_lazy("The live catalogue has changed since."),
}


def subject(run: Run) -> str:
    if run.cause == "router":
        return _("A change of router")
    if run.cause == "live":
        return _("The live catalogue")
    if len(run.changed) > 1:
        return _("%d skills together") % len(run.changed)
    if not run.changed:
        return _("Definitions that change nothing")
    if version := run.versions.last():
        return f"{run.changed[0]} {version}"
    return _("A draft of %s") % run.changed[0]

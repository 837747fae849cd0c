"""End users' thumbs up and down."""

from django.db.models.functions import Left

from skillops import clock
from skillops.accounts.models import Project
from skillops.lifetime import sieve
from skillops.masking import policies
from skillops.suspects.models import Feedback
from skillops.telemetry import times

COMMENT_LENGTH = 4000
QUOTED_LENGTH = 200


def record(*, project: Project, trace_id: str, score: int, comment: str = "") -> Feedback:
    """A later word on the same trace replaces the earlier one, so sending it twice does no harm."""
    comment = policies.mask(project.id, comment)
    fields = {"score": score, "comment": comment, "at": clock.now()}
    if sieve.erased(project.id, [trace_id]):
        return Feedback(project=project, trace_id=trace_id, **fields)  # answered as usual, and not kept
    return Feedback.objects.update_or_create(project=project, trace_id=trace_id, defaults=fields)[0]


def complaints(project: Project, start_us: int) -> dict[str, str]:
    """The comment of each thumbs down, by trace. A trace may be dated up to a day ahead."""
    since = times.to_datetime(start_us - 2 * times.DAY)
    rows = project.feedback.filter(score__lt=0, at__gte=since)
    return dict(rows.values_list("trace_id", Left("comment", QUOTED_LENGTH)))

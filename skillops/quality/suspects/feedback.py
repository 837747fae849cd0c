"""End users' thumbs up and down."""

from collections.abc import Sequence
from contextlib import suppress

from django.db.models.functions import Left

from skillops.accounts.models import Project
from skillops.core import times
from skillops.core.errors import Unavailable
from skillops.masking import policies
from skillops.masking.models import Remasking
from skillops.quality.suspects.models import Feedback
from skillops.storage.relational import query_batches
from skillops.telemetry import stored_spans

MAX_COMMENT_LENGTH = 4000
QUOTED_LENGTH = 200  # characters of a comment that a suspect's reason quotes


def build(*, project: Project, trace_id: str, score: int, comment: str = "") -> Feedback:
    """Unsaved feedback, with its comment masked."""
    comment = _mask_comment(project.id, trace_id, comment)
    return Feedback(project=project, trace_id=trace_id, score=score, comment=comment)


def store(feedback: Feedback) -> None:
    """Save the feedback in place of any earlier feedback on its trace, so a repeat does no harm."""
    fields = {"score": feedback.score, "comment": feedback.comment, "at": feedback.at}
    Feedback.objects.update_or_create(project=feedback.project, trace_id=feedback.trace_id, defaults=fields)


def _mask_comment(project_id: int, trace_id: str, comment: str) -> str:
    """Apply the masking rules, and mask the values that the stored trace has masked, such as a name."""
    if not comment or not (masker := policies.current_masker(project_id)):
        return comment
    comment = masker.text(comment)
    # Remasking later covers the session's earlier turns, and catches up if ClickHouse is down now.
    Remasking.objects.create(project_id=project_id)
    with suppress(Unavailable):
        detector = stored_spans.repeat_detectors(project_id, masker, [trace_id])[trace_id]
        comment = masker.replace(detector, comment)[0]
    return comment


def mask_comments_on(project_id: int, trace_ids: Sequence[str]) -> None:
    """Apply these traces' masks to the comments that arrived before the traces did."""
    rows = Feedback.objects.filter(project=project_id).exclude(comment="")
    for some_ids in query_batches(trace_ids):
        comments = dict(rows.filter(trace_id__in=some_ids).values_list("trace_id", "comment"))
        if comments and (masker := policies.current_masker(project_id)):
            for trace_id, detector in stored_spans.repeat_detectors(project_id, masker, comments).items():
                unchanged_row = rows.filter(trace_id=trace_id, comment=comments[trace_id])
                unchanged_row.update(comment=masker.replace(detector, comments[trace_id])[0])


def thumbs_down(project: Project, start_us: int) -> dict[str, str]:
    """The comment of each thumbs down that may concern a trace from `start_us` on, by trace id."""
    since = times.to_datetime(start_us - 2 * times.DAY)  # a trace may be dated up to a day ahead
    rows = project.feedback.filter(score__lt=0, at__gte=since)
    return dict(rows.values_list("trace_id", Left("comment", QUOTED_LENGTH)))

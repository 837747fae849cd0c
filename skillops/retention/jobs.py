from django.db.models import Q

from skillops.core.jobs import counted
from skillops.retention.models import Erasure, Retention


@counted
def erasing(project_id: int) -> int:
    open_ = ~Q(state=Erasure.State.DONE) | Q(late_us__isnull=False)
    return Erasure.objects.filter(open_, project_id=project_id).count()


@counted
def expiring(project_id: int) -> int:
    return Retention.objects.filter(pk=project_id, requested=True).count()

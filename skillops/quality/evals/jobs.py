from skillops.core.jobs import counted
from skillops.quality.evals.models import Run


@counted
def unfinished(project_id: int) -> int:
    return Run.objects.filter(project_id=project_id, result=Run.Result.RUNNING).count()

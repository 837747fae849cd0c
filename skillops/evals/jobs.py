from skillops.evals.models import Run
from skillops.jobs import counted


@counted
def unfinished(project_id: int) -> int:
    return Run.objects.filter(project_id=project_id, result=Run.Result.RUNNING).count()

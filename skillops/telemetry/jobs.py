from skillops.core.jobs import counted
from skillops.telemetry import reprocessing


@counted
def resettling(project_id: int) -> int:
    return reprocessing.unfinished().filter(project_id=project_id).count()

from skillops.jobs import counted
from skillops.telemetry import resettlements


@counted
def resettling(project_id: int) -> int:
    return resettlements.unfinished().filter(project_id=project_id).count()

from skillops.core.jobs import counted
from skillops.quality.suspects import scans


@counted
def scanning(project_id: int) -> int:
    return scans.pending().filter(project_id=project_id, automatic=False).count()

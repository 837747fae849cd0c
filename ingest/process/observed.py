from collections.abc import Sequence

from ingest.process.servers import SkillNames
from skillops.telemetry.spans import Span


def record(project_id: int, spans: Sequence[Span], skill_names: SkillNames) -> None:
    pass

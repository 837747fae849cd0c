from collections.abc import Sequence

from ingest.process.trace.tree import TraceTree
from skillops.telemetry.spans import Span


class SkillNames:
    def name_of(self, tool: str, server: str, environment: str) -> str:
        return tool

    def apply(self, tree: TraceTree) -> None:
        pass


def skill_names(project_id: int, spans: Sequence[Span]) -> SkillNames:
    return SkillNames()

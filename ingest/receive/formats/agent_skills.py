"""Agent Skills: a SKILL.md folder is used through a generic tool, so its name is in an attribute."""

from ingest.receive.formats import genai
from ingest.receive.formats.builder import SpanBuilder


def read(draft: SpanBuilder) -> None:
    if draft.word("gen_ai.operation.name") not in ("", "execute_tool"):
        return
    draft.declare("skill", "agent-skills")
    draft.take_label("name", "gen_ai.skill.name")
    genai.read_tool(draft)
    exit_code = str(draft.attributes.get("process.exit.code") or 0)[:20]
    if exit_code != "0":
        draft.span.error_code = f"exit {exit_code}"
        draft.fail()

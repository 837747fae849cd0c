"""Agent Skills. A SKILL.md folder runs through a generic tool, so the skill's name is in an attribute."""

from ingest.receive.formats import genai
from ingest.receive.formats.builder import SpanBuilder


def read(builder: SpanBuilder) -> None:
    if builder.string("gen_ai.operation.name") not in ("", "execute_tool"):
        return
    builder.set_kind("skill", "agent-skills")
    builder.take_label("name", "gen_ai.skill.name")
    genai.read_tool(builder)
    exit_code = str(builder.attributes.get("process.exit.code") or 0)[:20]
    if exit_code != "0":
        builder.span.error_code = f"exit {exit_code}"
        builder.fail()

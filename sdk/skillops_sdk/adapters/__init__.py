"""Making the tools inside an agent's process obey rollouts.

The modules `langchain`, `openai_agents` and `pydantic_ai` each need their framework. `tools_for` is for a
loop of your own on OpenAI's or Anthropic's API, and needs nothing.
"""

from skillops_sdk.adapters.tool_lists import ToolList, tools_for

__all__ = ["ToolList", "tools_for"]

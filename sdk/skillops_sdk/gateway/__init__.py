"""An MCP server that stands in front of other MCP servers, applies rollouts and records their calls."""

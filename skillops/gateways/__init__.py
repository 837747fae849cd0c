"""What MCP gateways report: the tools that their upstream servers list."""

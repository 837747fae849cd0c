"""The shop's tools as an MCP server on standard input and output."""

import contextlib
import sys

import shop

with contextlib.redirect_stdout(sys.stderr):  # OpenLLMetry prints a greeting, which is not MCP
    import telemetry  # noqa: F401

from fastmcp import FastMCP

server = FastMCP("shop")
for tool in (shop.weather_query, shop.pay_order, shop.track_parcel):
    server.tool(tool)
server.run(show_banner=False)  # the banner checks PyPI for updates

"""What `serve` prints once it is ready."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from django.conf import settings

from skillops.accounts import addresses, people
from skillops.accounts.models import User


def text(unclaimed_admin: User | None) -> str:
    url, command = addresses.base_url(), _command()
    if unclaimed_admin:
        link = people.password_link(unclaimed_admin)
        way = "Choose a password for “%s” and sign in" if settings.PASSWORD_SIGN_IN else "Sign in as “%s”"
        sign_in = f"{way % unclaimed_admin} (the link works once):\n  {link}"
    else:
        sign_in = f"Sign in at {url}/sign-in (lost password: {command} user link NAME)"
    return f"""
SkillOps is ready at {url}, with its data in {settings.DATA_DIR}

{sign_in}

Send a first trace from another terminal:
  TOKEN=$({command} token create --user my-agent --role runtime)
  curl {url}/api/v1/events -H "Authorization: Bearer $TOKEN" \\
    -d '{{"trace_id": "hello", "span_id": "1", "skill": "weather_query", "start_time": '$(date +%s)'}}'

Or point an agent that uses OpenTelemetry at it (the protocol may also be grpc, on the same port):
  export OTEL_EXPORTER_OTLP_ENDPOINT={url} OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf
  export OTEL_EXPORTER_OTLP_HEADERS="Authorization=Bearer%20$TOKEN"
"""


def _command() -> str:
    """A command that reaches this installation and this data folder from any terminal."""
    script = Path(sys.executable).with_name("skillops")
    command = "skillops" if shutil.which("skillops") == str(script) else shlex.quote(str(script))
    if os.environ.get("SKILLOPS_DATA_DIR"):
        return f"SKILLOPS_DATA_DIR={shlex.quote(str(settings.DATA_DIR))} {command}"
    return command

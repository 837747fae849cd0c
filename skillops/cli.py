"""The `skillops` command: Django's command runner, with a short list of commands as its help."""

import io
import os
import sys
from importlib.metadata import version

import django
from django.core.exceptions import ImproperlyConfigured
from django.core.management import BaseCommand, execute_from_command_line, get_commands, load_command_class
from django.db import OperationalError

from skillops.core.errors import InvalidRequest, Unavailable

OWN_PACKAGES = ("skillops", "ingest", "dashboards")


def main() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "skillops.settings"
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A character that the terminal cannot encode must not fail a command that has done its work.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:]
    try:
        if arguments == ["--version"]:
            print(version("skillops"))
            return
        django.setup()
        if arguments in ([], ["-h"], ["--help"]):
            print(_usage())
        else:
            execute_from_command_line(["skillops", *arguments])
    except (InvalidRequest, Unavailable, ImproperlyConfigured) as error:
        sys.exit(f"skillops: {error}")
    except OperationalError as error:
        sys.exit(f"skillops: the database is not answering: {error}")
    except KeyboardInterrupt:
        sys.exit(130)  # the shell's status for Ctrl-C


def own_commands() -> dict[str, BaseCommand]:
    """SkillOps's commands by name, in alphabetical order and without Django's."""
    return {
        name: load_command_class(app, name)
        for name, app in sorted(get_commands().items())
        if app.partition(".")[0] in OWN_PACKAGES
    }


def _usage() -> str:
    lines = [f"  {name:<10}{command.help}" for name, command in own_commands().items()]
    footer = "`skillops COMMAND --help` explains one; `skillops help` adds Django's own."
    return "\n".join(["usage: skillops COMMAND", "", *lines, "", footer])

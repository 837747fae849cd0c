from argparse import SUPPRESS, ArgumentTypeError
from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from skillops.accounts import audit, projects
from skillops.accounts.models import Project
from skillops.core.errors import InvalidRequest
from skillops.core.times import HOUR, to_datetime
from skillops.retention import policies
from skillops.storage import relational


class Command(BaseCommand):
    help = "Show or set how long a project keeps traces and hourly figures."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        days: dict[str, Any] = {"type": _days, "default": SUPPRESS, "metavar": "DAYS|forever"}
        parser.add_argument("--traces", dest="trace_days", help="how long traces are kept", **days)
        parser.add_argument("--rollups", dest="rollup_days", help="how long hourly figures are kept", **days)
        parser.add_argument("--yes", action="store_true", help="agree to delete what is older")
        parser.add_argument("--project", default=projects.DEFAULT)

    def handle(self, *, yes: bool, **options: Any) -> None:
        relational.migrate()
        project = projects.named(options["project"])
        policy = policies.get(project)
        if new_days := {name: options[name] for name in policies.DAYS_FIELDS if name in options}:
            days: dict[str, Any] = audit.snapshot(policy, policies.DAYS_FIELDS) | new_days
            if not yes:
                _require_no_loss(project, days)
            policy = policies.update(project=project, by=audit.COMMAND_LINE, **days)
        self.stdout.write(_describe("Traces", policy.trace_days, policy.closed_hour))
        self.stdout.write(_describe("Hourly figures", policy.rollup_days, policy.rollups_closed_hour))
        if policy.deleting:
            self.stdout.write(f"A running server deletes what has expired. {policy.error}".strip())


def _days(text: str) -> int | None:
    if text == "forever":
        return None
    if not text.isdecimal():
        raise ArgumentTypeError("give a number of days, or `forever`")
    return int(text)


def _require_no_loss(project: Project, days: dict[str, Any]) -> None:
    hours = zip(("traces", "hourly figures"), policies.newly_expired(project, **days), strict=True)
    if losses := [f"{data} from before {_day(hour)}" for data, hour in hours if hour]:
        raise InvalidRequest(f"this deletes {' and '.join(losses)} for good; add --yes to go ahead")


def _describe(data: str, days: int | None, first_kept_hour: int) -> str:
    duration = "for ever" if days is None else f"for {days} day{'s' * (days > 1)}"
    expired = f" Those before {_day(first_kept_hour)} have expired." if first_kept_hour else ""
    return f"{data} are kept {duration}.{expired}"


def _day(hour: int) -> str:
    return f"{to_datetime(hour * HOUR):%Y-%m-%d} (UTC)"

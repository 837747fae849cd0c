from typing import Any

from django.core.management.base import BaseCommand, CommandParser
from django.db import transaction

from skillops.accounts import projects
from skillops.accounts.audit import COMMAND_LINE
from skillops.accounts.models import Project
from skillops.core.errors import InvalidRequest
from skillops.storage import relational
from skillops.telemetry import reprocessing
from skillops.telemetry.models import Currency, Price
from skillops.telemetry.pricing import prices


class Command(BaseCommand):
    help = "Set, list or remove a project's own model prices."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        set_parser = actions.add_parser("set", help="set a model's price, per million tokens")
        set_parser.add_argument("model")
        set_parser.add_argument("--input", type=float, required=True)
        set_parser.add_argument("--output", type=float, required=True)
        set_parser.add_argument("--cached-input", type=float, help="default: the input price")
        set_parser.add_argument("--currency", type=str.upper, choices=Currency.values, default=Currency.USD)
        set_parser.add_argument("--yuan-per-dollar", type=float)
        remove_parser = actions.add_parser("remove", help="go back to the built-in price")
        remove_parser.add_argument("model")
        for command in (set_parser, remove_parser):
            command.add_argument("--apply-to-past", action="store_true", help="reprocess stored traces")
            command.add_argument("--from", dest="start", default="", help="only those from this time on")
            command.add_argument("--to", dest="end", default="", help="only those before this time")
        list_parser = actions.add_parser("list", help="list the project's own prices")
        for command in (set_parser, remove_parser, list_parser):
            command.add_argument("--project", default=projects.DEFAULT)

    def handle(self, *, action: str, **options: Any) -> None:
        relational.migrate()
        project = projects.named(options["project"])
        if action != "list":
            self._change(project, action, options)
        for price in project.prices.all():
            self.stdout.write(_format_price(price))
        if options.get("apply_to_past"):
            self.stdout.write("The server applies this to past traces; see Settings > Prices for progress.")

    @transaction.atomic
    def _change(self, project: Project, action: str, options: dict[str, Any]) -> None:
        if action == "set":
            names = ("model", "input", "output", "cached_input", "currency", "yuan_per_dollar")
            prices.set_price(project=project, by=COMMAND_LINE, **{name: options[name] for name in names})
        else:
            prices.remove_price(project=project, model=options["model"], by=COMMAND_LINE)
        if options["apply_to_past"]:
            reprocessing.request(project=project, start=options["start"], end=options["end"], by=COMMAND_LINE)
        elif options["start"] or options["end"]:
            raise InvalidRequest("--from and --to need --apply-to-past")


def _format_price(price: Price) -> str:
    cached_text = "" if price.cached_input is None else f", {price.cached_input:g} cached"
    rate = f" at {price.yuan_per_dollar:g} to the dollar" if price.yuan_per_dollar else ""
    return f"{price.model}: {price.input:g} in, {price.output:g} out{cached_text} ({price.currency}{rate})"

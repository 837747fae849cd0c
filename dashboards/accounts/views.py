"""The settings pages for a project's name and time zone, its members and its tokens."""

from django.conf import settings
from django.http import HttpResponse

from dashboards.common.pages import PageContext, page
from skillops.accounts import invitations, projects, rate_limits, tokens, users
from skillops.accounts.models import Role


@page("settings")
def general(ctx: PageContext) -> HttpResponse:
    return ctx.render("accounts/general.html", zones=projects.time_zones().values())


@page("settings")
def members(ctx: PageContext) -> HttpResponse:
    people_then_machines = sorted(users.members(ctx.project), key=lambda pair: pair[0].is_machine)
    return ctx.render(
        "accounts/members.html",
        members=[(user, Role(role)) for user, role in people_then_machines],
        roles=[role for role in Role if role != Role.RUNTIME],
        invitations=invitations.pending(ctx.project) if ctx.may["administer"] else [],
        default_days=invitations.DEFAULT_DAYS,
        max_days=invitations.MAX_DAYS,
    )


@page("settings")
def token_list(ctx: PageContext) -> HttpResponse:
    return ctx.render(
        "accounts/tokens.html",
        tokens=tokens.visible_to(ctx.actor).reverse(),
        roles=[Role(role) for role in tokens.grantable_roles(ctx.actor)],
        default_rate_limit=settings.TOKEN_RATE_LIMIT,
        max_rate_limit=rate_limits.MAX_LIMIT,
    )

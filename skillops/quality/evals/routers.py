"""Setting the router that a project's evals ask."""

import re
from contextlib import suppress
from typing import Any

import httpx
from django.db import transaction
from django.utils.translation import gettext as _

from skillops.accounts import audit, projects
from skillops.accounts.models import Project
from skillops.accounts.roles import Actor, Right
from skillops.core.errors import InvalidRequest
from skillops.quality.evals import offline_router, remote_router, runs, worker
from skillops.quality.evals.catalogues import CurrentEvalInputs
from skillops.quality.evals.models import Case, EvalAudit, Router, Run
from skillops.quality.evals.scoring import Reply

# The API key is left out, since it must never reach the audit log.
AUDITED_FIELDS = ("kind", "url", "model", "system_prompt", "concurrency", "timeout_s", "blocking")
TRIAL_TIMEOUT_S = 30  # for `try_out`
_EXAMPLE_TOOLS = {"get_time": {"description": "Tells the time.", "parameters": None}}


def current(project: Project) -> Router:
    return CurrentEvalInputs(project).router


@transaction.atomic
def change(*, actor: Actor, **fields: Any) -> tuple[Router, Run | None]:
    """Change these settings. Returns the router, and any eval that compares it with the old router."""
    actor.require(Right.ADMINISTER)
    projects.lock(actor.project)
    old = current(actor.project)
    new = _with_settings(old, fields)
    details = audit.changes(audit.snapshot(old, AUDITED_FIELDS), audit.snapshot(new, AUDITED_FIELDS))
    if new.key != old.key:
        details["key_replaced" if new.key else "key_removed"] = True
    if not details:
        return old, None
    audit.record(actor.project, actor.user, EvalAudit.ROUTER_CHANGED, "router:evals", details)
    if new.identity == old.identity:  # the change cannot alter an answer, so the row is updated in place
        new.pk = old.pk
        new.save()
        return new, None
    old.save()  # the default router has no row yet, and the comparing eval needs one
    new.save()
    run = runs.after_router_change(old, by=actor.user)
    worker.delete_unused_keys()
    return new, run


def try_out(*, actor: Actor, request: str = "", **fields: Any) -> tuple[str, Reply]:
    """Route one request with these settings, saving nothing. The default request is the first case's."""
    actor.require(Right.ADMINISTER)
    inputs = CurrentEvalInputs(actor.project)
    router, tools = _with_settings(inputs.router, fields), inputs.tools or _EXAMPLE_TOOLS
    sample = actor.project.cases.first()
    case = Case(request=request or (sample.request if sample else "What time is it?"))
    if router.is_approximation:  # the built-in offline router
        return case.request, offline_router.OfflineRouter(tools).route(case)
    router.timeout_s = min(router.timeout_s, TRIAL_TIMEOUT_S)
    return case.request, remote_router.ask(router, tools, [case], attempts=1)[0]


def _with_settings(old: Router, fields: dict[str, Any]) -> Router:
    settings = {name: fields.get(name, getattr(old, name)) for name in AUDITED_FIELDS}
    router = Router(project=old.project, **settings)
    if router.is_approximation:  # the built-in offline router
        router.url = router.model = router.system_prompt = ""
        return router
    _check_address(router.url)
    if router.kind == Router.Kind.HTTP:
        router.model = router.system_prompt = ""
    elif not router.model:
        raise InvalidRequest(_("Name the model to ask."), field="model")
    router.key = fields.get("key", "").removeprefix("Bearer ").strip()
    if not (router.key.isascii() and router.key.isprintable()):
        raise InvalidRequest(_("The key holds characters that no key has. Copy it again."), field="key")
    if old.key and not router.key and not fields.get("remove_key"):
        if router.url != old.url:
            message = _("The stored key is not sent to another address. Enter it again, or remove it.")
            raise InvalidRequest(message, field="key")
        router.key = old.key
    return router


def _check_address(url: str) -> None:
    with suppress(httpx.InvalidURL, UnicodeError):
        address = httpx.URL(url)
        if address.userinfo or address.query or address.fragment:
            message = _("The address is shown and audited, so it may hold no password or query. Use the key.")
            raise InvalidRequest(message, field="url")
        # httpx escapes characters that no host name can hold, instead of refusing them.
        is_host = re.fullmatch(rb"[\w.:-]+", address.host.encode("idna"))
        if address.scheme in ("http", "https") and is_host and 0 < (address.port or 80) < 2**16:
            return
    raise InvalidRequest(_("Give the router's address, starting with http:// or https://."), field="url")

"""Creating, finding, changing and locking projects."""

from functools import cache
from zoneinfo import available_timezones

from django.db import transaction
from django.db.models import QuerySet
from django.utils.text import slugify
from django.utils.translation import gettext as _

from skillops.accounts import audit
from skillops.accounts.models import HUMAN_ROLES, AccountAudit, Project, User
from skillops.accounts.roles import Actor, Right
from skillops.core.errors import Conflict, Forbidden, InvalidRequest, NotFound
from skillops.core.times import HOUR

DEFAULT = "default"  # the name of the project that every installation starts with


@transaction.atomic
def get_or_create(name: str, *, time_zone: str = "UTC", by: audit.By = audit.SERVER) -> Project:
    return _find(_valid_name(name)) or create(name=name, time_zone=time_zone, by=by)


@transaction.atomic
def create(*, name: str, time_zone: str = "UTC", by: audit.By) -> Project:
    name = _unused_name(name)
    base_slug = slugify(name, allow_unicode=True)[:100] or "project"
    slug, suffix = base_slug, 1
    while Project.objects.filter(slug=slug).exists():
        suffix += 1
        slug = f"{base_slug}-{suffix}"
    project = Project.objects.create(name=name, slug=slug, time_zone=_valid_time_zone(time_zone))
    details = {"name": name, "time_zone": project.time_zone}
    audit.record(project, by, AccountAudit.PROJECT_CREATED, project.subject, details)
    return project


def create_as(*, actor: Actor, name: str, time_zone: str = "UTC") -> Project:
    """`create` for a member. Only superusers may, since projects share one disk and one list of names."""
    actor.require(Right.ADMINISTER)
    if not actor.user.is_superuser:
        raise Forbidden(_("Only an admin of the whole server may create a project."))
    return create(name=name, time_zone=time_zone, by=actor.user)


@transaction.atomic
def update(
    project: Project, name: str | None = None, time_zone: str | None = None, *, by: audit.By
) -> Project:
    """Change the name or time zone. The slug stays, so that links keep working."""
    project = lock(project)
    new_values = {
        "name": project.name if name is None or name.strip() == project.name else _unused_name(name),
        "time_zone": project.time_zone if time_zone is None else _valid_time_zone(time_zone),
    }
    if changes := audit.changes(audit.snapshot(project, new_values), new_values):
        Project.objects.filter(pk=project.pk).update(**new_values)
        audit.record(project, by, AccountAudit.PROJECT_CHANGED, project.subject, changes)
        project.refresh_from_db()
    return project


def lock(project: Project) -> Project:
    """Lock the project's row until this transaction ends, and return the project as it is now."""
    return Project.objects.select_for_update(no_key=True).get(pk=project.pk)


def _valid_name(name: str) -> str:
    name = name.strip()
    # Chinese input methods type U+3000 for a space, which Python does not call printable.
    if not 0 < len(name) <= 100 or not name.replace("\u3000", " ").isprintable():
        raise InvalidRequest(_("A project's name is 1 to 100 printable characters."), field="name")
    return name


def _unused_name(name: str) -> str:
    name = _valid_name(name)
    if Project.objects.filter(name=name).exists():
        raise Conflict(_("There is a project named %s already.") % name, field="name")
    return name


@cache
def time_zones() -> dict[str, str]:
    """The IANA time zone names, keyed by their lower-case form."""
    return {name.lower(): name for name in sorted(available_timezones() - {"localtime", "Factory"})}


def _valid_time_zone(name: str) -> str:
    if zone := time_zones().get(name.strip().lower().replace(" ", "_")):
        return zone
    message = _("%r is not a time zone. Give a name such as Asia/Shanghai or UTC.") % name[:100]
    raise InvalidRequest(message, field="time_zone")


def _find(name: str) -> Project | None:
    """Look up by name, or else by slug, which stays the same when a project is renamed."""
    return Project.objects.filter(name=name).first() or Project.objects.filter(slug=name).first()


def named(name: str) -> Project:
    if project := _find(name):
        return project
    project_names = ", ".join(Project.objects.values_list("name", flat=True)) or "none"
    raise NotFound(f"there is no project named {name!r} (known: {project_names})")


def visible_to(user: User) -> QuerySet[Project]:
    if user.is_superuser:
        return Project.objects.all()
    return Project.objects.filter(memberships__user=user, memberships__role__in=HUMAN_ROLES)


def expired_before_us(project_id: int) -> int:
    """The time before which traces have expired (retention's `closed_hour`), or 0. It never moves back."""
    hour = Project.objects.filter(pk=project_id).values_list("retention__closed_hour", flat=True).first()
    return (hour or 0) * HOUR

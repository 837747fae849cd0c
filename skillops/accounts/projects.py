from django.db import transaction
from django.db.models import QuerySet
from django.utils.text import slugify
from django.utils.translation import gettext as _

from skillops.accounts.models import Project, Role, User
from skillops.errors import Missing, Refused

DEFAULT = "default"


@transaction.atomic
def get_or_create(name: str, *, time_zone: str = "UTC") -> Project:
    name = name.strip()
    if not 0 < len(name) <= 100 or not name.isprintable():
        raise Refused(_("A project's name is 1 to 100 printable characters."), field="name")
    if existing := Project.objects.filter(name=name).first():
        return existing
    stem = slugify(name, allow_unicode=True)[:100] or "project"
    slug, suffix = stem, 1
    while Project.objects.filter(slug=slug).exists():
        suffix += 1
        slug = f"{stem}-{suffix}"
    return Project.objects.create(name=name, slug=slug, time_zone=time_zone)


def named(name: str) -> Project:
    if project := Project.objects.filter(name=name).first():
        return project
    known = ", ".join(Project.objects.values_list("name", flat=True)) or "none"
    raise Missing(f"there is no project named {name!r} (known: {known})")


def visible_to(user: User) -> QuerySet[Project]:
    if user.is_superuser:
        return Project.objects.all()
    people = [role for role in Role.values if role != Role.RUNTIME]
    return Project.objects.filter(memberships__user=user, memberships__role__in=people)

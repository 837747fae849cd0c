"""What each role may do."""

from dataclasses import dataclass, field
from enum import Enum

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from skillops.accounts.models import Membership, Project, Role, Token, User
from skillops.core import environment_names
from skillops.core.errors import Forbidden


class Right(Enum):
    POLL = gettext_lazy("read the project's status")  # and the rule set and registry, as runtimes do
    SEND = gettext_lazy("send events")
    READ = gettext_lazy("read the project's data")
    EDIT = gettext_lazy("make changes")
    APPROVE = gettext_lazy("approve changes")
    ADMINISTER = gettext_lazy("change the project's settings")


RIGHTS: dict[str, set[Right]] = {
    Role.RUNTIME: {Right.POLL, Right.SEND},
    Role.VIEWER: {Right.POLL, Right.READ},
    Role.EDITOR: {Right.POLL, Right.READ, Right.SEND, Right.EDIT},
    Role.APPROVER: {Right.POLL, Right.READ, Right.SEND, Right.EDIT, Right.APPROVE},
    Role.ADMIN: set(Right),
}


def role_name(role: str) -> str:
    """The role's label in lower case, for use inside a sentence."""
    return str(Role(role).label).lower()


def lower_role(first: str, second: str) -> str:
    return min(first, second, key=Role.values.index)  # `Role` is declared from the lowest to the highest


@dataclass(frozen=True)
class Actor:
    """Someone acting in a project, through a page or a token."""

    user: User
    project: Project
    role: str
    token: Token | None = field(default=None, compare=False)

    @property
    def environment(self) -> str:
        """The only environment that the actor may read or change. Empty for all of them."""
        return self.token.environment if self.token else ""

    @property
    def reaches_production(self) -> bool:
        return self.environment in ("", environment_names.PRODUCTION)

    def environment_for(self, requested: str = "") -> str:
        """The canonical name of the environment that a request means. Raises Forbidden for another's."""
        name = environment_names.canonical(requested or self.environment)
        if self.environment not in ("", name):
            message = _("This token is only for the environment “%s”.") % self.environment
            raise Forbidden(message, field="environment")
        return name

    def require_production(self) -> None:
        """Refuse another environment's token. For whatever all environments share."""
        if not self.reaches_production:
            message = _("This token is only for the environment “%s”, and production shares this.")
            raise Forbidden(message % self.environment)

    def may(self, right: Right) -> bool:
        return right in RIGHTS[self.role] and (self.reaches_production or right != Right.ADMINISTER)

    def require(self, right: Right) -> None:
        if right == Right.ADMINISTER:
            self.require_production()
        if not self.may(right):
            message = _("The %(role)s role may not %(action)s.")
            raise Forbidden(message % {"role": role_name(self.role), "action": right.value})


def role_of(user: User, project: Project) -> str | None:
    """The user's role in the project, or None if they have no access to it."""
    if not user.is_active or user.is_suspended:
        return None
    if user.is_superuser:
        return Role.ADMIN
    role = Membership.objects.filter(user=user, project=project).values_list("role", flat=True).first()
    return Role.RUNTIME if role and user.is_machine else role

"""Who can approve changes in a project."""

from skillops.accounts import users
from skillops.accounts.models import Project, User
from skillops.accounts.roles import RIGHTS, Right


def in_project(project: Project) -> list[User]:
    """The active members with the right to approve. The first admin counts only once someone claims it."""
    return [
        user
        for user, role in users.members(project)
        if Right.APPROVE in RIGHTS[role] and user.is_active and (user.is_claimed or not user.is_superuser)
    ]


def has_second_approver(project: Project, user: User) -> bool:
    """Whether someone other than `user` can approve."""
    return any(approver != user for approver in in_project(project))

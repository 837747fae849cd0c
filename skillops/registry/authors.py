"""The person whom a push from CI names."""

from email.utils import parseaddr

from skillops.accounts import people
from skillops.accounts.models import Project


def member_named(project: Project, author: str) -> str:
    """The name or address by which approval will know them, also from git's `Name <address>`; else empty."""
    known = {one.casefold() for user, _role in people.members(project) for one in (user.username, user.email)}
    spellings = (author.strip(), *reversed(parseaddr(author)))
    return next((one for one in spellings if one and one.casefold() in known), "")


def recorded(project: Project, author: str) -> str:
    """An address alone still matches a person who joins later."""
    address = parseaddr(author)[1] if "<" in author else ""
    return author and (member_named(project, author) or address or author)

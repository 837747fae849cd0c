"""The base class of the API routes for the registry, rollouts and groups."""

from skillops.accounts.roles import Right
from skillops.api.access import ProjectView
from skillops.api.parsing import BodyLimits
from skillops.rollouts.whitelists import id_lists


class GovernanceView(ProjectView):
    """A route that editors may write to, with a body limit that fits a full list of user ids."""

    write_right = Right.EDIT
    body_limits = BodyLimits(2 * id_lists.MAX_MIB, 2 * id_lists.MAX_VALUES)

"""Which of some user ids have ever appeared in a project's traffic."""

from collections.abc import Collection

from skillops.telemetry.clickhouse import Table, select

# A trace has one user in `turns`, and any of its calls may name another.
SEEN = """
SELECT DISTINCT user_id FROM turns WHERE project = %(project)s AND user_id IN wanted
UNION ALL
SELECT DISTINCT user_id FROM calls WHERE project = %(project)s AND user_id IN wanted
"""


def among(project_id: int, user_ids: Collection[str]) -> set[str]:
    if not user_ids:
        return set()
    wanted = Table("wanted", [("user_id", "String")], [(one,) for one in user_ids])
    return {user_id for (user_id,) in select(project_id, SEEN, tables=[wanted])}

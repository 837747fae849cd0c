"""The scope of a query: a project, a period and filters. Also, which environments are production."""

import dataclasses
import re
from typing import Any

from skillops.core import environment_names
from skillops.telemetry.spans import BUILT_IN_SERVER

SKILL_FILTERS = ("version", "environment", "channel", "agent", "server")  # these divide one skill's calls
DIMENSIONS = ("skill", *SKILL_FILTERS)

# Python and ClickHouse read this pattern alike. Chinese has no spaces, so its words match anywhere.
_NOT_PRODUCTION = (
    "(?:^|[^a-z])(?:staging|stage|stg|dev|devel|develop|development|test|tests|testing|tst|qa|uat|sit|fat"
    "|sandbox|local|localhost|ci|e2e|preview|integration|debug|pre|preprod|preproduction|prerelease"
    "|non[^a-z]?prod|non[^a-z]?production|loadtest|perf)(?:[^a-z]|$)"
    "|测试|測試|开发|開發|预发|預發|联调|沙箱|本地|压测"
)
PRODUCTION_SQL = f"NOT match(lower(environment), '{_NOT_PRODUCTION}')"


@dataclasses.dataclass(frozen=True)
class Scope:
    """The calls that start in [start_us, end_us). A None filter matches all; "" matches a missing value."""

    project_id: int
    start_us: int
    end_us: int
    skill: str | None = None
    version: str | None = None
    environment: str | None = None
    channel: str | None = None
    agent: str | None = None
    server: str | None = None
    hide_built_in: bool = False  # leaves out the calls of a coding agent's own tools
    production_only: bool = False  # leaves out staging, dev and the like; see `environment_sql`
    # These two hold canonical names, and select the calls that one release governs.
    separate_environments: tuple[str, ...] = ()  # left out, as each has a release of its own
    own_environment: str = ""  # the only one that counts

    def replace(self, **changes: Any) -> "Scope":
        return dataclasses.replace(self, **changes)

    @property
    def production_by_default(self) -> "Scope":
        """The calls that alerts and health checks look at: in the named environment, or else production."""
        return self.replace(production_only=self.environment is None)

    @property
    def previous(self) -> "Scope":
        """The period of equal length that ends where this one starts."""
        return self.replace(start_us=2 * self.start_us - self.end_us, end_us=self.start_us)

    @property
    def filters(self) -> dict[str, str]:
        return {name: value for name in DIMENSIONS if (value := getattr(self, name)) is not None}

    @property
    def filter_sql(self) -> str:
        """An `AND` condition for each filter. Bind `filters` or `query_values` with it."""
        conditions = "".join(f" AND {name} = %({name})s" for name in self.filters)
        return conditions + (f" AND server != '{BUILT_IN_SERVER}'" if self.hide_built_in else "")

    @property
    def environment_sql(self) -> str:
        """The condition that `covers` tests, with no values to bind. It is not part of `filter_sql`."""
        conditions = [PRODUCTION_SQL] if self.production_only else []
        conditions += [f"NOT {_is_named_sql(name)}" for name in self.separate_environments]
        conditions += [_is_named_sql(self.own_environment)] if self.own_environment else []
        return f"({' AND '.join(conditions)})" if conditions else ""

    def covers(self, environment: str) -> bool:
        """Whether calls in this environment count, apart from the filter `environment`."""
        name = environment_names.canonical(environment)
        is_left_out = name in self.separate_environments or self.own_environment not in ("", name)
        return not is_left_out and (is_production(environment) or not self.production_only)

    @property
    def query_values(self) -> dict[str, Any]:
        return {"start": self.start_us, "end": self.end_us, **self.filters}


def _is_named_sql(name: str) -> str:
    return f"(lower(trimBoth(environment)) = unhex('{name.encode().hex()}'))"  # hex needs no escaping


def is_production(environment: str) -> bool:
    """Every name counts as production, even "", unless it has a word such as `staging`.

    Production has many names (`live`, `cn-north`), and missing it is worse than including a test system.
    """
    return not re.search(_NOT_PRODUCTION, environment.lower())

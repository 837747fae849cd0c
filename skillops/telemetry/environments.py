"""Which environments count as production, for the guard and for alerts.

Every name counts, even an empty one, unless it has a word such as `staging`. Teams call production many
things (`live`, `cn-north`), and leaving it out by mistake would be worse than including a test system.
"""

import re

_WORDS = (
    "staging|stage|stg|dev|devel|develop|development|test|tests|testing|tst|qa|uat|sit|fat|sandbox|local"
    "|localhost|ci|e2e|preview|integration|debug|pre|preprod|preproduction|prerelease"
    "|non[^a-z]?prod|non[^a-z]?production|loadtest|perf"
)
# Python and ClickHouse read this pattern alike. Chinese has no spaces, so its words match anywhere.
_NOT_PRODUCTION = f"(?:^|[^a-z])(?:{_WORDS})(?:[^a-z]|$)|测试|測試|开发|開發|预发|預發|联调|沙箱|本地|压测"

PRODUCTION_SQL = f"NOT match(lower(environment), '{_NOT_PRODUCTION}')"


def is_production(environment: str) -> bool:
    return not re.search(_NOT_PRODUCTION, environment.lower())

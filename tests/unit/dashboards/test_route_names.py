"""Links are built from route names, so a misspelt name would fail only when its page is drawn."""

import re
from pathlib import Path

import pytest
from django.urls import get_resolver

from skillops.accounts.addresses import page_path
from skillops.accounts.models import Project

ROOT = Path(__file__).parents[3]
ROUTE_IN_TEMPLATE = re.compile(r"\{% (link|scoped|api|url) '([\w-]+)'")
ROUTE_IN_PYTHON = re.compile(
    r"""(?:ctx\.|\b(?=page_|route_|reverse))(link|scoped|api|page_path|page_url|route_path|reverse)"""
    r"""\(\s*(?:[\w.]*project,\s*)?["']([\w-]+)["']"""
)


def test_every_route_name_in_a_link_exists():
    resolver = get_resolver()
    page_routes, api_routes = resolver.reverse_dict, resolver.namespace_dict["api"][1].reverse_dict
    route_uses = [
        (path.relative_to(ROOT), function, name)
        for package in ("dashboards", "skillops", "ingest")
        for suffix, pattern in (("html", ROUTE_IN_TEMPLATE), ("py", ROUTE_IN_PYTHON))
        for path in (ROOT / package).rglob(f"*.{suffix}")
        for function, name in pattern.findall(path.read_text())
    ]

    assert len(route_uses) > 300
    assert [
        (path, name)
        for path, function, name in route_uses
        if name not in (api_routes if function == "api" else page_routes)
    ] == []


@pytest.mark.parametrize(
    ("route", "item_id", "expected"),
    [
        ("overview", None, "/p/shop"),
        ("change-request", 7, "/p/shop/changes/7"),
        ("trace", "a/b c:%25", "/p/shop/traces/a%2Fb%20c%3A%2525"),
        ("trace", "a/../b", "/p/shop/traces?id=a%2F..%2Fb"),
        ("user", "a\nb", "/p/shop/users?id=a%0Ab"),
        ("definition", "..", "/p/shop/registry?id=.."),
        ("rollout", "", "/p/shop/rollouts"),
    ],
)
def test_a_page_path_holds_any_id(route, item_id, expected):
    assert page_path(Project(slug="shop"), route, item_id) == expected

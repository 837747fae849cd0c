"""The OpenAPI description is valid and complete."""

from django.core.management import call_command
from django.urls import get_resolver
from drf_spectacular.generators import EndpointEnumerator
from playwright.sync_api import expect


def test_the_description_is_valid_and_guesses_nothing(tmp_path):
    call_command("spectacular", "--validate", "--fail-on-warn", "--file", tmp_path / "openapi.yaml")
    assert "/api/v1/metrics/skills" in (tmp_path / "openapi.yaml").read_text()


def test_every_route_is_described(client):
    paths = client.get("/api/v1/openapi.json").json()["paths"]
    routes = EndpointEnumerator(get_resolver().url_patterns).get_api_endpoints()
    undescribed_routes = [
        f"{method} {path}"
        for path, _, method, _ in routes
        if path.startswith("/api/v1/")
        and path != "/api/v1/openapi.json"
        and not paths.get(path, {}).get(method.lower(), {}).get("description")
    ]
    assert undescribed_routes == []


def test_the_reference_opens_with_local_files_only(server, new_page):
    page = new_page()
    page.goto(f"{server.url}/api/docs")
    expect(page.locator(".opblock").first).to_be_visible(timeout=30_000)

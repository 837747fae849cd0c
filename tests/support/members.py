"""A member of a project, who reaches the application inside the test's own process."""

import json
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

from django.test import Client

from ingest.process.consumer import consume
from skillops.accounts import tokens, users

# A whole hour, far enough back that a test can place events on both sides of it.
T0 = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) - timedelta(days=2)


def event(span_id="s1", skill="weather", *, at=0, **fields):
    """An event `at` seconds after T0. By default it is a successful call of "weather" in the trace "t1"."""
    start = (T0 + timedelta(seconds=at)).isoformat()
    skill_field = {"skill": skill} if fields.get("kind", "skill") == "skill" else {}
    return {"trace_id": "t1", "span_id": span_id, "start_time": start, **skill_field, **fields}


def model_call(span_id, input_tokens, output_tokens=0, *, model="gpt-4o-mini", **fields):
    usage = {"model": model, "input_tokens": input_tokens, "output_tokens": output_tokens}
    return event(span_id, **{"kind": "llm", "usage": usage, **fields})


class Member:
    """A user with a role. `api` is a client with their token, and `browser` one with their session."""

    def __init__(self, project, role, name, environment=""):
        self.project = project
        self.user = users.get_or_create(name)
        users.grant_at_least(user=self.user, project=project, role=role)
        self.token = tokens.issue(project=project, user=self.user, role=role, environment=environment)[1]
        self.api = Client(headers={"Authorization": f"Bearer {self.token}"})
        self.browser = Client()
        self.browser.force_login(self.user)

    def get(self, path, **query):
        """The answer of a GET under /api/v1/ that must succeed."""
        response = self.api.get(f"/api/v1/{path}", query)
        assert response.status_code == 200, response.content
        return response.json()

    def post(self, path, body=None, method="post"):
        """Send JSON to a path under /api/v1/, and return the response, whatever its status."""
        data = body if isinstance(body, str | bytes) else json.dumps({} if body is None else body)
        return getattr(self.api, method)(f"/api/v1/{path}", data, content_type="application/json")

    def send(self, *events):
        """Send events that must all be accepted, and store them."""
        response = self.post("events", events)
        assert response.json() == {"accepted": len(events), "rejected": []}
        self.wait_until_stored()

    def export(self, body, content_type="application/json", **headers):
        """Send an OTLP export, store it, and return the response."""
        data = body if isinstance(body, str | bytes) else json.dumps(body)
        response = self.api.post("/v1/traces", data, content_type=content_type, headers=headers)
        self.wait_until_stored()
        return response

    def wait_until_stored(self):
        """Run the consumer in this process, and check that it left nothing queued or parked."""
        consume()
        status = self.get("status")
        assert (status["pending"], status["parked"]) == (0, 0), self.get("parked")

    def trace(self, trace_id="t1"):
        return self.get(f"traces/{quote(trace_id, safe='')}")

    def calls(self, trace_id="t1"):
        """A trace's calls, by span id."""
        return {call["span_id"]: call for call in self.trace(trace_id)["calls"]}

    def skills(self, **query):
        """The rows of `metrics/skills`, by skill."""
        return {row["skill"]: row for row in self.get("metrics/skills", **query)["results"]}

    def url(self, path=""):
        return f"/p/{self.project.slug}/{path}".rstrip("/")

    def page(self, path="", **query):
        """The HTML of a page of the project, which must open."""
        response = self.browser.get(self.url(path), query, follow=True)
        assert response.status_code == 200, response.content[:2000]
        return response.content.decode()

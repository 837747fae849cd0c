"""A model on loopback that makes the tool calls that its prompt lists, and keeps each request."""

import json
import secrets
from contextlib import contextmanager

from benchmarks.frameworks import loopback
from benchmarks.frameworks.model import Answer, Usage
from benchmarks.frameworks.scenario import Call


def script(*calls):
    """A prompt for these calls, one in each step. A call is a tool's name, or its name and its params."""
    return json.dumps([[call, {"order": "A1"}] if isinstance(call, str) else call for call in calls])


class Request(dict):
    """A request's body, in the format of OpenAI's chat or Responses API or of Anthropic's."""

    @property
    def tools(self):
        return {tool["name"]: tool for tool in (tool.get("function", tool) for tool in self.get("tools", ()))}

    @property
    def prompt(self):
        content = next(item["content"] for item in self._items() if item.get("role") == "user")
        return content if isinstance(content, str) else content[0]["text"]

    @property
    def results(self):
        """What the tools returned, as text."""
        results = []
        for item in self._items():
            if item.get("role") == "tool" or item.get("type") == "function_call_output":
                results.append(str(item.get("content", item.get("output"))))
            elif isinstance(item.get("content"), list):
                results += [str(part["content"]) for part in item["content"] if part["type"] == "tool_result"]
        return results

    def _items(self):
        return self.get("messages") or self["input"]


class ObedientModel:
    def __init__(self, url):
        self.url, self.requests = url, []
        self.on_request = lambda request: None  # runs before the answer is sent

    def answer(self, body, id_prefix, call_id_prefix):
        self.requests.append(request := Request(body))
        self.on_request(request)
        step = json.loads(request.prompt)[len(request.results) :][:1]
        calls = {call_id_prefix + secrets.token_hex(8): Call(*call) for call in step}
        answer_id, text = id_prefix + secrets.token_hex(8), None if calls else "Done."
        streamed = bool(body.get("stream"))
        return Answer(answer_id, body["model"], streamed, "", "", False, calls, text, Usage(100, 0, 0, 10))


@contextmanager
def serving():
    with loopback.serving() as server:
        server.model = ObedientModel(server.url)
        yield server.model
    assert server.problems == []

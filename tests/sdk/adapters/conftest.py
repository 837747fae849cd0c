import pytest

from skillops_sdk import client, tools
from tests.support import obedient_model
from tests.support.server import wait_until


@pytest.fixture(autouse=True)
def no_uploads(monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")


@pytest.fixture
def llm():
    with obedient_model.serving() as model:
        yield model


@pytest.fixture
def rules(fake_server):
    """`refund` is at 1, and ann has 2. Calling this changes the rule, and waits until the SDK has it."""

    def release(
        stable="1", candidate="2", whitelist=("ann",), parameters=(None, None), name="refund", **changes
    ):
        versions = {
            str(number): {"description": f"Words of {number}.", "parameters": schema}
            for number, schema in enumerate(parameters, 1)
        }
        fake_server.tools = fake_server.tools | {name: {"versions": versions}}
        fake_server.release(name, stable, candidate, whitelist, **changes)
        # Polls are sequential, so the rules are in use once a second one has replaced them.
        for _ in range(2):
            before = client.get().rules()
            wait_until(lambda before=before: client.get().rules() is not before, pause=0.005)
        assert tools.assign(name, "").registered

    release()
    return release

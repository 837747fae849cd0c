"""The runtime and the agent show a model the description that is released, on a real server."""

import skillops_sdk as ops
from skillops_sdk import Caller
from skillops_sdk.agent import Agent, OpenAIRouter, Session
from tests.support import obedient_model
from tests.support.released_shop import ReleasedShop
from tests.support.server import wait_until


def test_a_description_written_in_skillops_is_shown_and_runs_the_folder_it_was_edited_from(server, skills):
    shop = ReleasedShop(server)
    skills.write("refund", "return 'code of 1'", version="1.0", description="Edited, and never pushed.")
    ops.configure(shop.env["SKILLOPS_URL"], shop.env["SKILLOPS_TOKEN"])
    runtime = skills.runtime(governed=True)

    def shown(user):
        return [tool["function"]["description"] for tool in runtime.tools(Caller(user))]

    assert shown("ann") == shown("bob") == ["Words of 1."]  # ann's 2.0 was pushed, and has no folder
    shop.post("skills/refund/rollback")
    for words, rollout in (
        ("Better.", {"stage": "full"}),
        ("Best.", {"stage": "whitelist", "whitelist": ["ann"]}),
    ):
        version = shop.post("descriptions/refund/submit", description=words)["version"]
        shop.post("skills/refund/rollout", version=version, **rollout)
        wait_until(lambda words=words: shown("ann") == [words])
    assert shown("bob") == ["Better."]
    assert runtime.call("refund", caller=Caller("bob")).data == "code of 1"
    with obedient_model.serving() as llm:
        router = OpenAIRouter("gpt-4o-mini", base_url=f"{llm.url}/v1", api_key="none")
        Agent(runtime, router).run(obedient_model.script(["refund", {}]), Session(Caller("ann")))
    assert llm.requests[0].tools["refund"]["description"] == "Best." and ops.flush()
    assert shop.calls() == [("refund", "1.1", "bob", "success"), ("refund", "1.2", "ann", "success")]

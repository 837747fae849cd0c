"""Asks for assignments as a runtime does, and runs the code that the manual gives for that."""

import json
import re

from tests.support.paths import ROOT

DOC = (ROOT / "docs" / "integrate" / "enforcing.md").read_text("utf-8")


# The manual's code: RECIPE asks the server for each assignment, and EVALUATOR applies the rule set locally.
RECIPE, EVALUATOR = re.findall(r"```python\n(.*?)```", DOC, re.S)


FLAGS = "/ofrep/v1/evaluate/flags"  # the OpenFeature Remote Evaluation Protocol; each skill is a flag


def run(code, **names):
    """Execute the code with these globals, and return them with whatever it defined."""
    exec(code, names)
    return names


def evaluate(member, key="", user="u42", body=None, **headers):
    """Ask the OpenFeature API which version of the skill `key` the user gets, or of all skills for ""."""
    body = json.dumps({"context": {"targetingKey": user}}) if body is None else body
    return member.api.post(
        f"{FLAGS}/{key}".rstrip("/"), body, content_type="application/json", headers=headers
    )


def poll(member, **headers):
    """Fetch the rule set."""
    return member.api.get("/api/v1/rollouts", headers=headers)

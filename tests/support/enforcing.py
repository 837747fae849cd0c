"""Asks for assignments as a runtime does, and runs the code that the manual gives for that."""

import json
import re

from tests.support.paths import ROOT

DOC = (ROOT / "docs" / "integrate" / "enforcing.md").read_text("utf-8")


RECIPE, EVALUATOR = re.findall(r"```python\n(.*?)```", DOC, re.S)


FLAGS = "/ofrep/v1/evaluate/flags"


def run(code, **names):
    exec(code, names)
    return names


def evaluate(member, key="", user="u42", body=None, **headers):
    body = json.dumps({"context": {"targetingKey": user}}) if body is None else body
    return member.api.post(
        f"{FLAGS}/{key}".rstrip("/"), body, content_type="application/json", headers=headers
    )


def poll(member, **headers):
    return member.api.get("/api/v1/rollouts", headers=headers)

"""Masking what members type or import into cases and verdicts.

A case is a test, so its request and expected params must stay fit for each other. Masking `{"token": "ETH"}`
by its key would leave a case that no router can pass. So those fields lose only what is masked alike in both.
"""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from skillops.masking import masks, policies
from skillops.quality.evals import case_fields

_JSON_VALUE = re.compile(r'"(?>[^"\\]|\\.)*+"|-?\d[\d.eE+-]*+')


class CaseMasker:
    def __init__(self, project_id: int) -> None:
        self._everything = policies.current_masker(project_id)
        self._api_keys = policies.api_key_masker(project_id)

    def fields(self, given: Mapping[str, Any], stored: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """`given`, with the same keys. `stored` has the request and history where `given` lacks them."""
        result = dict(given)
        if not self._everything:
            return result
        case = case_fields.clean({**(stored or {}), **given})
        masked = {"note": self._everything.text(case["note"]), "expected_params": case["expected_params"]}
        if keys := self._api_keys:
            masked["request"] = keys.text(case["request"])
            masked["history"] = [turn | {"content": keys.text(turn["content"])} for turn in case["history"]]
            masked["expected_params"] = keys.json(case["expected_params"])
        question = case_fields.one_line([masked.get(name, case[name]) for name in ("request", "history")])
        masked["expected_params"] = self._as_asked(masked["expected_params"], masks.MASK.findall(question))
        return result | {name: value for name, value in masked.items() if name in given}

    def _as_asked(self, params: str, asked: list[str]) -> str:
        """Give a value the mask that stands for it in the request, which is all that a router can answer."""
        masker, by_digest = self._everything, {masks.digest_in(mask): mask for mask in asked}
        if not (masker and by_digest):
            return params

        def replace(token: re.Match[str]) -> str:
            if params.startswith(":", token.end()):
                return token[0]  # a key
            value = msgspec.json.decode(token[0]) if token[0][0] == '"' else token[0]
            digests = masker.possible_digests(value) & by_digest.keys()
            return f'"{by_digest[min(digests)]}"' if digests else token[0]

        return _JSON_VALUE.sub(replace, params)

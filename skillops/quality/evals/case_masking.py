"""Masking what members type or import into cases and verdicts.

A case is a test, so its request and expected params must still agree afterwards. Masking `{"token": "ETH"}`
by its key would leave a case that no router can pass. So in those fields only API keys are masked, which are
recognised the same way in both.
"""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from skillops.masking import masks, policies
from skillops.quality.evals import case_fields

_JSON_VALUE = re.compile(r'"(?>[^"\\]|\\.)*+"|-?\d[\d.eE+-]*+')


class CaseMasker:
    """Masks what members type or import into cases and verdicts.

    A case is a test, so its request and expected params must still agree afterwards. Masking
    `{"token": "ETH"}` by its key would leave a case that no router can pass. So in those fields only API keys
    are masked, which are recognised the same way in both.
    """

    def __init__(self, project_id: int) -> None:
        self._masker = policies.current_masker(project_id)
        self._api_keys = policies.api_key_masker(project_id)

    def fields(self, given: Mapping[str, Any], stored: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """`given`, masked. `stored` supplies the request and history where `given` lacks them."""
        if not self._masker:
            return dict(given)
        case = case_fields.clean({**(stored or {}), **given})
        masked = {"note": self._masker.text(case["note"]), "expected_params": case["expected_params"]}
        if keys := self._api_keys:
            masked["request"] = keys.text(case["request"])
            masked["history"] = [turn | {"content": keys.text(turn["content"])} for turn in case["history"]]
            masked["expected_params"] = keys.json(case["expected_params"])
        question = case_fields.one_line([masked.get(name, case[name]) for name in ("request", "history")])
        masked["expected_params"] = self._match_request(masked["expected_params"], question)
        return {name: masked.get(name, value) for name, value in given.items()}

    def _match_request(self, params: str, request: str) -> str:
        """Replace each value that is masked in the request by its mask, since a router sees only that."""
        masker, by_digest = (
            self._masker,
            {masks.digest_in(mask): mask for mask in masks.MASK.findall(request)},
        )
        if not (masker and by_digest):
            return params

        def replace(token: re.Match[str]) -> str:
            if params.startswith(":", token.end()):
                return token[0]  # a key
            value = msgspec.json.decode(token[0]) if token[0][0] == '"' else token[0]
            digests = masker.possible_digests(value) & by_digest.keys()
            return f'"{by_digest[min(digests)]}"' if digests else token[0]

        return _JSON_VALUE.sub(replace, params)

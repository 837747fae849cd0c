"""Validating, normalising and masking a case's fields, whether typed, imported or copied from a trace."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

import msgspec
from django.utils.translation import gettext as _

from skillops.core.errors import InvalidRequest
from skillops.definitions import names
from skillops.masking import masks, policies

# `negative_for` is a skill that must not be chosen. `candidates` are the skills to offer, if not all.
ANSWER_FIELDS = ("expected_skill", "expected_params", "negative_for")
FIELDS = ("request", *ANSWER_FIELDS, "history", "candidates", "note", "trace_id", "user_id")
ROLES = ("user", "assistant")
# A field must fit a spreadsheet's cell of 32,767 UTF-16 units, even when it is all emoji.
MAX_CHARACTERS = 16_000  # per field


def clean(raw: Mapping[str, Any]) -> dict[str, Any]:
    """Every field in its stored form. Unlike `validate`, this allows fields that contradict each other."""
    fields: dict[str, Any] = {
        name: _clean_text(raw.get(name), name) for name in ("request", "note", "trace_id", "user_id")
    }
    for name in ("expected_skill", "negative_for"):
        fields[name] = (skill := _clean_text(raw.get(name), name)) and names.validate(skill, name)
    fields["history"] = _clean_history(raw.get("history") or [])
    fields["candidates"] = _clean_candidates(raw.get("candidates") or [])
    fields["expected_params"] = clean_params(raw.get("expected_params") or "")
    return fields


def validate(raw: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a valid case, in their stored form. Validating the result again changes nothing."""
    fields = clean(raw)
    if not fields["request"]:
        raise InvalidRequest(_("A case needs a request."), field="request")
    expected = fields["expected_skill"]
    if expected and expected == fields["negative_for"]:
        raise InvalidRequest(_("%s cannot be both expected and kept away.") % expected, field="negative_for")
    if expected and fields["candidates"] and expected not in fields["candidates"]:
        message = _("%s is expected, but is not among the candidates.")
        raise InvalidRequest(message % expected, field="candidates")
    if fields["expected_params"] and not expected:
        raise InvalidRequest(_("Expected params need an expected skill."), field="expected_params")
    return fields


def digest(fields: Mapping[str, Any]) -> str:
    """The hash of a case's question: its request, history and candidates. No two cases share one."""
    question = [fields["request"], fields["history"], sorted(fields["candidates"])]
    return hashlib.sha256(msgspec.json.encode(question)).hexdigest()


def json_line(value: Any) -> str:
    return msgspec.json.format(msgspec.json.encode(value).decode(), indent=0)


def clean_params(text: Any) -> str:
    """The JSON object on one line, with its numbers exactly as they were typed."""
    if not (text := _clean_text(text, "expected_params")):
        return ""
    try:
        msgspec.json.decode(text, type=dict)
    except (msgspec.DecodeError, RecursionError) as error:
        message = _('Expected params must be a JSON object, such as {"city": "Paris"}: %s')
        raise InvalidRequest(message % error, field="expected_params") from None
    return _clean_text(msgspec.json.format(text, indent=0), "expected_params")


def normalise_newlines(text: str) -> str:
    """Trim the text and unify its line ends. An editor that rewrites them must not make a new case."""
    return text.replace("\r\n", "\n").replace("\r", "\n").strip()


def _clean_text(value: Any, field: str) -> str:
    if not isinstance(value, str | None):
        raise InvalidRequest(_("%s must be text.") % field, field=field)
    text = normalise_newlines(value or "")
    if "\0" in text:
        raise InvalidRequest(_("%s holds a NUL character.") % field, field=field)
    if len(text) > MAX_CHARACTERS:
        message = _("%(field)s is longer than %(most)d characters.")
        raise InvalidRequest(message % {"field": field, "most": MAX_CHARACTERS}, field=field)
    return text


def _clean_history(turns: Any) -> list[dict[str, str]]:
    def is_turn(turn: Any) -> bool:
        return isinstance(turn, dict) and turn.get("role") in ROLES and isinstance(turn.get("content"), str)

    if not isinstance(turns, list | tuple) or not all(map(is_turn, turns)):
        text = _('history must be a list of turns, each with a "role" of user or assistant and a "content".')
        raise InvalidRequest(text, field="history")
    cleaned = [{"role": turn["role"], "content": _clean_text(turn["content"], "history")} for turn in turns]
    _clean_text(json_line(cleaned), "history")  # refuses a list that is too long as a whole
    return cleaned


def _clean_candidates(skills: Any) -> list[str]:
    if not isinstance(skills, list | tuple) or not all(isinstance(skill, str) for skill in skills):
        raise InvalidRequest(_("candidates must be a list of skill names."), field="candidates")
    cleaned = list(dict.fromkeys(names.validate(skill, "candidates") for skill in skills))
    _clean_text(json_line(cleaned), "candidates")
    return cleaned


def from_choice(choice: Mapping[str, Any], expected_skill: str) -> dict[str, Any]:
    """A case's fields from a recorded routing choice. Long text is cut, since nobody could retype it."""

    def cut(text: str, length: int = MAX_CHARACTERS) -> str:
        return text.replace("\0", "")[:length]

    history = [
        {"role": turn["role"], "content": cut(turn["content"], MAX_CHARACTERS // 8)}
        for turn in choice["history"]
    ]
    while len(json_line(history)) > MAX_CHARACTERS:
        del history[0]
    candidates = [name for name in choice["candidates"] if names.is_valid(name)]
    # If the right skill was not on offer, the router under test gets the whole catalogue.
    if (expected_skill and expected_skill not in candidates) or len(json_line(candidates)) > MAX_CHARACTERS:
        candidates = []
    texts = {name: cut(choice[name]) for name in ("request", "trace_id", "user_id")}
    return {**texts, "history": history, "candidates": candidates, "expected_skill": expected_skill}


_JSON_VALUE = re.compile(r'"(?>[^"\\]|\\.)*+"|-?\d[\d.eE+-]*+')


class CaseMasker:
    """Masks what members type or import into cases and verdicts.

    A case is a test, so its request and expected params must still agree afterwards. Masking
    `{"token": "ETH"}` by its key would leave a case that no router can pass. So the request, history and
    params lose only API keys and what the project's patterns match, which get the same mask in each.
    """

    def __init__(self, project_id: int) -> None:
        policy = policies.get_or_create(project_id)
        self._masker = policies.masker_for(policy)
        self._case_masker = policies.case_masker(policy)

    def fields(self, values: Mapping[str, Any], stored: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Mask `values`. `stored` supplies the case's request and history where `values` lacks them."""
        if not self._masker:
            return dict(values)
        case = clean({**(stored or {}), **values})
        masker = self._case_masker
        request = masker.text(case["request"])
        history = [turn | {"content": masker.text(turn["content"])} for turn in case["history"]]
        params = self._match_request(masker.json(case["expected_params"]), json_line([request, history]))
        note = self._masker.text(case["note"])
        masked = {"request": request, "history": history, "expected_params": params, "note": note}
        return {name: masked.get(name, value) for name, value in values.items()}

    def _match_request(self, params: str, request: str) -> str:
        """Mask the params' values that are masked in the request, since a router sees only the mask."""
        mask_by_digest = {masks.digest_in(mask): mask for mask in masks.MASK.findall(request)}
        if not ((masker := self._masker) and mask_by_digest):
            return params

        def replace(token: re.Match[str]) -> str:
            if params.startswith(":", token.end()):
                return token[0]  # an object's key, not a value
            value = msgspec.json.decode(token[0]) if token[0][0] == '"' else token[0]
            digests = masker.possible_digests(value) & mask_by_digest.keys()
            return f'"{mask_by_digest[min(digests)]}"' if digests else token[0]

        return _JSON_VALUE.sub(replace, params)

"""No param, however deep or however spelt, lets a call act for another user."""

import json

import pytest

from skillops_sdk import Caller, SkillError
from skillops_sdk.loading import definitions
from skillops_sdk.runtime import repair
from skillops_sdk.runtime.params import schema_for_model

ANN = Caller("ann")
READ, WRITE = (
    definitions.read(b"identity: openid\nidempotency: " + kind, "a") for kind in (b"read_only", b"key")
)
DECLARED = """
idempotency: {}
other_users: [members]
parameters:
  type: object
  properties:
    filter:
      type: object
      required: [user_id, state]
      properties: {{user_id: {{type: integer, default: 1}}, state: {{type: string}}}}
    lines:
      type: array
      items: {{type: object, properties: {{userId: {{type: string}}, sku: {{type: string}}}}}}
    members: {{type: array, items: {{type: object, properties: {{user_id: {{type: string}}}}}}}}
"""


def shapes(who):
    return [
        {"filter": {"user_id": who}},
        {"a": [{"b": [[{"UID": who}]]}]},
        {"user": {"id": who}},
        {"context": {"Current-User": {"ID": who}}},
        {"filter": {"ｕｓｅｒ＿ｉｄ": who, "用户编号": who}},
        {"body": {"user.id": who, "where[user_id]": who, "open_id": who}},
    ]


def texts(who):
    inner = json.dumps({"user_id": who})
    return [
        inner,
        f" [{inner}]",
        json.dumps(inner),
        json.dumps({"query": inner}),
        json.dumps({"user": {"id": who}}),
        inner.replace("u", "\\u0075", 1),
        inner[:-1] + ', "user_id": "ann"}',
        f"{{'user_id': '{who}'}}",
        f"{inner}\n{inner}",
    ]


def denied(definition, params, caller=ANN):
    with pytest.raises(SkillError, match="is not the caller's user id") as raised:
        repair(definition, params, caller)
    return (raised.value.code, raised.value.error_class) == ("PERMISSION_DENIED", "permission")


@pytest.mark.parametrize(("others", "own"), list(zip(shapes("bob"), shapes("ann"), strict=True)))
def test_a_look_up_gets_the_callers_id_and_a_write_for_someone_else_is_refused(others, own):
    assert repair(READ, others, ANN) == own == repair(WRITE, own, ANN)
    assert denied(WRITE, others) and denied(READ, others, Caller())


@pytest.mark.parametrize(("others", "own"), list(zip(texts("bob"), texts("ann"), strict=True)))
def test_json_in_text_is_checked_and_never_rewritten(others, own):
    assert denied(READ, {"body": others}) and denied(WRITE, {"bodies": [{"body": others}]})
    assert repair(WRITE, {"body": own}, ANN) == {"body": own}


@pytest.mark.parametrize("value", [None, "", ["ann", "bob"], {"$ne": None}, True])
def test_no_value_widens_a_look_up(value):
    assert repair(READ, {"filter": {"user_id": value}}, ANN) == {"filter": {"user_id": "ann"}}


@pytest.mark.parametrize(
    "name", ["ＵＳＥＲ＿ＩＤ", "user.id", "user_id\u200b", "filter[user_id]", "用户ＩＤ", "OpenID"]
)
def test_other_spellings_are_dropped_at_the_top_level(name):
    assert repair(WRITE, {name: "bob"}, ANN) == {}


def test_other_peoples_ids_and_prose_pass():
    params = {
        "to": {"to_user_id": "bob", "id": 7},
        "user": {"name": "bob"},
        "text": "[bug] user_id: bob is slow",
    }
    assert repair(WRITE, params, ANN) == params


def test_a_declared_field_is_filled_in_and_not_offered_unless_it_is_for_other_users():
    write, read = (definitions.read(DECLARED.format(kind).encode(), "a") for kind in ("key", "read_only"))
    members = [{"user_id": "bob"}]
    assert repair(write, {"filter": {"state": "paid"}, "lines": [{}], "members": members}, Caller("42")) == {
        "filter": {"state": "paid", "user_id": 42},
        "lines": [{"userId": "42"}],
        "members": members,
    }
    encoded = {"filter": '{"user_id": 7, "state": "paid"}'}
    assert repair(read, encoded, Caller("42")) == {"filter": {"user_id": 42, "state": "paid"}}
    assert denied(read, encoded, Caller("007"))
    fields = schema_for_model(write)["properties"]
    assert (list(fields["filter"]["properties"]), fields["filter"]["required"]) == (["state"], ["state"])
    assert [list(fields[name]["items"]["properties"]) for name in ("lines", "members")] == [
        ["sku"],
        ["user_id"],
    ]

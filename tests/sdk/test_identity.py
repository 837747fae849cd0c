"""No param, however deep or however spelt, lets a call act for another user."""

import json

import pytest

from skillops_sdk import Caller, SkillError
from skillops_sdk.loading import definitions
from skillops_sdk.runtime import repair
from skillops_sdk.runtime.params import schema_for_model

ANN = Caller("ann")
# Both declare `openid` as a further name for the caller's id, beside `user_id`, `uid` and the like.
READ_SKILL, WRITE_SKILL = (
    definitions.read(b"identity: openid\nidempotency: " + kind, "a") for kind in (b"read_only", b"key")
)
DECLARED_IDENTITY_YAML = """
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


def nested_params_naming(user_id):
    return [
        {"filter": {"user_id": user_id}},
        {"a": [{"b": [[{"UID": user_id}]]}]},
        {"user": {"id": user_id}},
        {"context": {"Current-User": {"ID": user_id}}},
        {"filter": {"ｕｓｅｒ＿ｉｄ": user_id, "用户编号": user_id}},
        {"body": {"user.id": user_id, "where[user_id]": user_id, "open_id": user_id}},
    ]


def json_texts_naming(user_id):
    inner = json.dumps({"user_id": user_id})
    return [
        inner,
        f" [{inner}]",
        json.dumps(inner),
        json.dumps({"query": inner}),
        json.dumps({"user": {"id": user_id}}),
        inner.replace("u", "\\u0075", 1),
        inner[:-1] + ', "user_id": "ann"}',
        f"{{'user_id': '{user_id}'}}",
        f"{inner}\n{inner}",
    ]


def is_denied(definition, params, caller=ANN):
    with pytest.raises(SkillError, match="is not the caller's user id") as raised:
        repair(definition, params, caller)
    return (raised.value.code, raised.value.error_class) == ("PERMISSION_DENIED", "permission")


@pytest.mark.parametrize(
    ("for_bob", "for_ann"), list(zip(nested_params_naming("bob"), nested_params_naming("ann"), strict=True))
)
def test_a_look_up_gets_the_callers_id_and_a_write_for_someone_else_is_refused(for_bob, for_ann):
    assert repair(READ_SKILL, for_bob, ANN) == for_ann == repair(WRITE_SKILL, for_ann, ANN)
    assert is_denied(WRITE_SKILL, for_bob) and is_denied(READ_SKILL, for_bob, Caller())


@pytest.mark.parametrize(
    ("for_bob", "for_ann"), list(zip(json_texts_naming("bob"), json_texts_naming("ann"), strict=True))
)
def test_json_in_text_is_checked_and_never_rewritten(for_bob, for_ann):
    assert is_denied(READ_SKILL, {"body": for_bob}) and is_denied(
        WRITE_SKILL, {"bodies": [{"body": for_bob}]}
    )
    assert repair(WRITE_SKILL, {"body": for_ann}, ANN) == {"body": for_ann}


@pytest.mark.parametrize("value", [None, "", ["ann", "bob"], {"$ne": None}, True])
def test_no_odd_user_id_lets_a_read_cover_other_users(value):
    assert repair(READ_SKILL, {"filter": {"user_id": value}}, ANN) == {"filter": {"user_id": "ann"}}


@pytest.mark.parametrize(
    "name", ["ＵＳＥＲ＿ＩＤ", "user.id", "user_id\u200b", "filter[user_id]", "用户ＩＤ", "OpenID"]
)
def test_other_spellings_are_dropped_at_the_top_level(name):
    assert repair(WRITE_SKILL, {name: "bob"}, ANN) == {}


def test_other_peoples_ids_and_prose_pass():
    params = {
        "to": {"to_user_id": "bob", "id": 7},
        "user": {"name": "bob"},
        "text": "[bug] user_id: bob is slow",
    }
    assert repair(WRITE_SKILL, params, ANN) == params


def test_a_declared_field_is_filled_in_and_not_offered_unless_it_is_for_other_users():
    write, read = (
        definitions.read(DECLARED_IDENTITY_YAML.format(kind).encode(), "a") for kind in ("key", "read_only")
    )
    members = [{"user_id": "bob"}]
    assert repair(write, {"filter": {"state": "paid"}, "lines": [{}], "members": members}, Caller("42")) == {
        "filter": {"state": "paid", "user_id": 42},
        "lines": [{"userId": "42"}],
        "members": members,
    }
    json_in_text = {"filter": '{"user_id": 7, "state": "paid"}'}
    assert repair(read, json_in_text, Caller("42")) == {"filter": {"user_id": 42, "state": "paid"}}
    assert is_denied(read, json_in_text, Caller("007"))
    fields = schema_for_model(write)["properties"]
    assert (list(fields["filter"]["properties"]), fields["filter"]["required"]) == (["state"], ["state"])
    assert [list(fields[name]["items"]["properties"]) for name in ("lines", "members")] == [
        ["sku"],
        ["user_id"],
    ]

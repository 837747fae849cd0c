"""The diff between two versions, and which changes it marks as breaking."""

import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillops.definitions import diff, text_diff
from skillops.definitions.manifest import Behaviour
from tests.support.governance import GovernedSkill

STRING = {"type": "string"}


def object_schema(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def marked_diff(old, new):
    templates = {"same": "{}", "removed": "[-{}]", "added": "[+{}]"}
    return "".join(templates[piece.kind].format(piece.text) for piece in text_diff.compare(old, new))


def breaking_paths(side, old, new):
    return [
        change.path for change in diff.compare(Behaviour(**{side: old}), Behaviour(**{side: new})).breaking
    ]


def test_text_is_compared_by_word_and_chinese_by_character():
    assert (
        marked_diff("Ships one paid order.", "Ships any open order.") == "Ships [-one paid][+any open] order."
    )
    assert (
        marked_diff("按运单号查询包裹位置。", "按手机号查询包裹。") == "按[-运单][+手机]号查询包裹[-位置]。"
    )
    long_text = "".join(f"Step {number} is to check the order.\n" for number in range(5000))
    assert "Step 2500 is to [-check][+ship] the" in marked_diff(
        long_text, long_text.replace("2500 is to check", "2500 is to ship")
    )


def rebuilds_both_texts(old, new):
    pieces = text_diff.compare(old, new)
    sides = [
        "".join(piece.text for piece in pieces if piece.kind != left_out) for left_out in ("added", "removed")
    ]
    return sides == [old, new]


@given(st.text("ab .\n退款。"), st.text("ab .\n退款。"))
def test_the_pieces_rebuild_both_texts(old, new):
    assert rebuilds_both_texts(old, new)


def test_huge_repetitive_texts_are_compared_coarsely():
    assert rebuilds_both_texts("a b " * 50_000, "b c a " * 50_000)
    assert rebuilds_both_texts("a.\nb.\n" * 400, "a.\nc.\n" * 400)


@pytest.mark.parametrize(
    ("old", "new", "as_parameters", "as_result"),  # the last two are the paths that break, for each use
    [
        (object_schema(), object_schema("a", a=STRING), ["a"], []),
        (object_schema(), object_schema(a=STRING), [], []),
        (object_schema(a=STRING), object_schema(), ["a"], ["a"]),
        (object_schema(a=STRING), None, ["a"], ["a"]),
        (None, object_schema(a=STRING), [], []),
        (object_schema(a=STRING), object_schema("a", a=STRING), ["a"], []),
        (object_schema("a", a=STRING), object_schema(a=STRING), [], ["a"]),
        (object_schema(a={"type": "number"}), object_schema(a={"type": "integer"}), ["a"], []),
        (object_schema(a={"type": "integer"}), object_schema(a={"type": "number"}), [], ["a"]),
        (object_schema(a={"enum": [1, 2]}), object_schema(a={"const": 1}), ["a"], []),
        (object_schema(a={"enum": [1, 2]}), object_schema(a={"enum": [2, 1]}), [], []),
        (object_schema(a={"enum": [1]}), object_schema(a={"enum": [True]}), ["a"], ["a"]),
        (object_schema(a={"maximum": 9}), object_schema(a={"maximum": 5}), ["a"], []),
        (object_schema(a={"minLength": 1}), object_schema(a={}), [], ["a"]),
        (object_schema(a=STRING), object_schema(a=STRING | {"description": "Why"}), [], []),
        (object_schema(a=STRING), object_schema(a={"anyOf": [STRING, {"type": "null"}]}), [], ["a"]),
        (object_schema(), object_schema() | {"additionalProperties": False}, [""], []),
        (
            object_schema(a={"items": object_schema(b=STRING)}),
            object_schema(a={"items": object_schema("b", b=STRING)}),
            ["a[].b"],
            [],
        ),
        (
            object_schema(a={"$ref": "#/$defs/node"})
            | {"$defs": {"node": object_schema(b=STRING, next={"$ref": "#/$defs/node"})}},
            object_schema(a={"$ref": "#/$defs/node"})
            | {"$defs": {"node": object_schema(next={"$ref": "#/$defs/node"})}},
            ["a.b"],
            ["a.b"],
        ),
    ],
)
def test_accepting_less_or_returning_more_is_breaking(old, new, as_parameters, as_result):
    assert (breaking_paths("parameters", old, new), breaking_paths("result_schema", old, new)) == (
        as_parameters,
        as_result,
    )


SIMPLE_SCHEMAS = st.fixed_dictionaries(
    {},
    optional={
        "type": st.sampled_from(["string", "integer", "number", ["string", "null"]]),
        "enum": st.lists(st.sampled_from([0, 1, "a", None]), min_size=1, unique=True),
        **{name: st.integers(1, 3) for name in ("minimum", "exclusiveMaximum", "maxLength", "multipleOf")},
    },
)


@given(SIMPLE_SCHEMAS, SIMPLE_SCHEMAS)
def test_a_change_that_is_not_breaking_refuses_no_value_that_passed(old, new):
    values = [None, 0, 1, 1.5, 2, 3, 6, "", "a", "abc", "abcd"]
    newly_refused = [
        value
        for value in values
        if jsonschema_rs.is_valid(old, value) and not jsonschema_rs.is_valid(new, value)
    ]
    assert not newly_refused or breaking_paths("parameters", object_schema(a=old), object_schema(a=new))


def test_exponentially_many_references_end_the_comparison_with_a_warning():
    levels = {
        f"d{n}": object_schema(a={"$ref": f"#/$defs/d{n + 1}"}, b={"$ref": f"#/$defs/d{n + 1}"})
        for n in range(40)
    }
    old, new = ({"$ref": "#/$defs/d0", "$defs": levels | {"d40": end}} for end in (STRING, {}))
    result = diff.compare(Behaviour(parameters=old), Behaviour(parameters=new))
    assert "too large" in result.breaking[-1].reason


def test_riskier_settings_get_a_caution():
    safe = Behaviour(idempotency="key", timeout_ms=3000, risk="high")
    risky = Behaviour(idempotency="none", timeout_ms=500, retry_on_timeout=True, risk="low")
    assert [change.field for change in diff.compare(safe, risky).fields if change.caution] == [
        "risk",
        "timeout_ms",
        "idempotency",
        "retry_on_timeout",
    ]
    assert diff.compare(risky, safe).cautions == diff.compare(None, risky).cautions == []
    assert not diff.compare(safe, safe).changed
    assert set(diff.FIELD_LABELS) == set(Behaviour.__struct_fields__)


def test_the_route_compares_with_the_version_before(admin):
    skill = GovernedSkill(admin, "refund")  # a version's default description is "Refunds an order"
    skill.register("1", parameters=object_schema("order", order=STRING))
    first = admin.get("skills/refund/diff")
    assert (first["from_version"], first["breaking"], first["parameters"][0]["kind"]) == (None, [], "added")
    skill.register("2", description="Refunds a ticket", parameters=object_schema("ticket", ticket=STRING))
    answer = admin.get("skills/refund/diff")
    assert [change["reason"] for change in answer["breaking"]] == [
        "The parameter order is removed, but callers may still send it.",
        "The new parameter ticket is required, so calls without it fail.",
    ]
    assert [piece["text"] for piece in answer["fields"][0]["pieces"]] == ["Refunds ", "an order", "a ticket"]
    assert not admin.get("skills/refund/diff", **{"from": "2", "to": "2"})["changed"]
    assert admin.api.get("/api/v1/skills/refund/diff?to=9").status_code == 404


def test_unrelated_chinese_is_not_matched_on_lone_characters():
    pieces = text_diff.compare("快递的位置", "订单的金额")
    assert [(piece.kind, piece.text) for piece in pieces] == [
        ("removed", "快递的位置"),
        ("added", "订单的金额"),
    ]

"""The audit log records each change, and cannot be edited."""

import pytest
from django.db import IntegrityError, connection, transaction
from django.db.models.signals import pre_save

from skillops.accounts import audit, users
from skillops.accounts.models import AuditEntry
from skillops.accounts.roles import role_of


def actor_action_subject(rows):
    return [(row["actor"], row["action"], row["subject"]) for row in reversed(rows)]


def test_changes_are_recorded_with_who_why_and_what(admin, member):
    ann = member("viewer", "ann")
    for _ in range(2):  # the second time changes nothing
        admin.post(f"members/{ann.user.id}", {"role": "editor", "reason": "<i>on call"}, "patch")
        admin.post("project", {"time_zone": "Asia/Tokyo"}, "patch")
    invitation_id = admin.post("invitations", {"role": "viewer"}).json()["id"]
    admin.api.delete(f"/api/v1/invitations/{invitation_id}")
    admin.api.delete(f"/api/v1/members/{ann.user.id}")

    assert actor_action_subject(admin.get("audit", actor="admin")["results"]) == [
        ("admin", "member.role_changed", "user:ann"),
        ("admin", "project.changed", f"project:{admin.project.slug}"),
        ("admin", "invitation.created", f"invitation:{invitation_id}"),
        ("admin", "invitation.revoked", f"invitation:{invitation_id}"),
        ("admin", "member.removed", "user:ann"),
        ("admin", "token.revoked", f"token:{ann.token[:12]}"),
    ]
    [entry] = admin.get("audit", subject="ANN", action="member.role_changed")["results"]
    assert (entry["user_id"], entry["details"]) == (
        admin.user.id,
        {"role": {"from": "viewer", "to": "editor"}},
    )
    html = admin.page("settings/audit", action="member.role_changed")
    assert (
        "viewer → editor" in html
        and "&lt;i&gt;on call" in html
        and "Asia/Tokyo" not in html.split("<tbody>")[1]
    )


def test_the_command_line_is_recorded(command):
    secret = command("token", "create", "--user", "ann", "--role", "viewer")
    command("token", "revoke", secret)
    command("user", "role", "ann", "editor")
    command("user", "link", "ann")
    command("user", "remove", "ann")
    command("project", "set", "--name", "Shop")

    assert set(AuditEntry.objects.values_list("actor", "user")) == {(audit.COMMAND_LINE, None)}
    assert [entry.action for entry in AuditEntry.objects.order_by("id")] == [
        "project.created",
        "member.added",
        "token.created",
        "token.revoked",
        "member.role_changed",
        "member.password_link",
        "member.removed",
        "project.changed",
    ]


def test_a_change_that_cannot_be_recorded_is_not_made(admin):
    def fail(**_):
        raise OSError("disk full")

    pre_save.connect(fail, AuditEntry)
    try:
        with pytest.raises(OSError, match="disk full"):
            users.set_role(user=admin.user, project=admin.project, role="viewer")
    finally:
        pre_save.disconnect(fail, AuditEntry)

    assert role_of(admin.user, admin.project) == "admin"


def test_neither_the_model_nor_the_database_changes_an_entry(admin):
    entries, table = AuditEntry.objects.order_by("id"), AuditEntry._meta.db_table
    before = list(entries.values())
    attempts = [
        entries[0].save,
        entries[0].delete,
        entries.delete,
        lambda: entries.update(actor="x"),
        lambda: connection.cursor().execute(f"UPDATE {table} SET actor = 'x'"),
        lambda: connection.cursor().execute(f"UPDATE {table} SET reason = 'x'"),
        lambda: connection.cursor().execute(f"UPDATE {table} SET actor = 'x', redacted_at = at"),
        lambda: connection.cursor().execute(f"DELETE FROM {table}"),
    ]
    if connection.vendor == "sqlite":
        attempts.append(lambda: connection.cursor().execute(f"REPLACE INTO {table} SELECT * FROM {table}"))

    for attempt in attempts:
        with pytest.raises(IntegrityError, match="append-only"), transaction.atomic():
            attempt()

    assert list(entries.values()) == before


def test_a_redacted_entry_says_so_and_stays_append_only(admin):
    [first, *other_entries] = admin.get("audit")["results"]
    audit.redact(first["id"], reason="[erased]", details={})
    [redacted, *other_entries_after] = admin.get("audit")["results"]
    assert redacted["redacted_at"] and other_entries_after == other_entries
    assert redacted | {"redacted_at": None} == first | {"reason": "[erased]", "details": {}}
    assert admin.page("settings/audit").count("An erasure redacted this entry") == 1
    for change in ("reason = 'x'", "redacted_at = NULL"):
        with pytest.raises(IntegrityError, match="append-only"), transaction.atomic():
            connection.cursor().execute(f"UPDATE accounts_auditentry SET {change} WHERE id = {first['id']}")


def test_paging_is_not_shifted_by_new_entries_and_keeps_to_the_project(admin, member, make_project):
    member("viewer")
    member("viewer", "outsider", make_project())
    all_entries = admin.get("audit")["results"]

    first_page = admin.get("audit", limit=3)
    member("editor")
    second_page = admin.get("audit", limit=3, cursor=first_page["next"])

    assert len(all_entries) == 4  # member.added and token.created, for the admin and for the viewer
    assert (first_page["results"] + second_page["results"], second_page["next"]) == (all_entries, None)
    assert 'rel="next"' in admin.page("settings/audit", limit=3)
    for query in ({"cursor": "x"}, {"cursor": "9" * 30}, {"subject": "\0"}):
        assert admin.api.get("/api/v1/audit", query).status_code == 400
        assert admin.browser.get(admin.url("settings/audit"), query).status_code == 400


def entries_by_admin(admin):
    rows = admin.get("audit", actor="admin")["results"]
    return [(row["action"], row["subject"], row["details"]) for row in reversed(rows)]


def test_prices_error_rules_and_reprocessing_are_recorded(admin):
    for dollars, error_class in ((1, "param"), (1, "param"), (3, "system")):  # the repeat changes nothing
        admin.post("prices", {"model": "Qwen", "input": dollars, "output": 2})
        rule = admin.post("error-rules", {"pattern": "E4*", "error_class": error_class}).json()["id"]
    assert admin.post("prices", {"model": "qwen", "input": -1, "output": 2}).status_code == 400
    job = admin.post("resettlements", {"from": "2026-01-01T00:00:00Z"}).json()["id"]
    admin.api.delete("/api/v1/prices/qwen")
    admin.api.delete(f"/api/v1/error-rules/{rule}")

    price = {"input": 1, "output": 2, "cached_input": None, "currency": "USD", "yuan_per_dollar": None}
    assert entries_by_admin(admin) == [
        ("price.set", "price:qwen", price),
        ("error_rule.set", "error_rule:e4*", {"error_class": "param"}),
        ("price.set", "price:qwen", {"input": {"from": 1, "to": 3}}),
        ("error_rule.set", "error_rule:e4*", {"error_class": {"from": "param", "to": "system"}}),
        ("resettlement.requested", f"resettlement:{job}", {"start_time": "2026-01-01T00:00:00Z"}),
        ("price.removed", "price:qwen", price | {"input": 3}),
        ("error_rule.removed", "error_rule:e4*", {"error_class": "system"}),
    ]


def test_alert_rules_are_recorded(admin):
    rule_fields = {"name": "Low", "metric": "success_rate", "direction": "below", "threshold": "95%"}
    rule_id = admin.post("alert-rules", rule_fields).json()["id"]
    for _ in range(2):
        admin.post(f"alert-rules/{rule_id}", {"enabled": False}, "patch")
    admin.api.delete(f"/api/v1/alert-rules/{rule_id}")

    created, changed, removed = entries_by_admin(admin)
    subject = f"alert_rule:{rule_id}"
    assert (*created[:2], created[2]["threshold"]) == ("alert_rule.created", subject, 0.95)
    assert changed == ("alert_rule.changed", subject, {"name": "Low", "enabled": {"from": True, "to": False}})
    assert removed == ("alert_rule.removed", subject, created[2] | {"enabled": False})


def test_destinations_are_recorded_without_their_address(admin):
    destination_id = admin.post(
        "destinations", {"name": "Ops", "url": "http://127.0.0.1/hook/secret-1"}
    ).json()["id"]
    for url in ("", "http://127.0.0.1/hook/secret-2"):
        admin.post(f"destinations/{destination_id}", {"url": url}, "patch")
    admin.api.delete(f"/api/v1/destinations/{destination_id}")

    created, changed, removed = all_entries = entries_by_admin(admin)
    assert (created[0], removed[0]) == ("destination.created", "destination.removed")
    assert changed == (
        "destination.changed",
        f"destination:{destination_id}",
        {"name": "Ops", "address_replaced": True},
    )
    assert "secret" not in str(all_entries)

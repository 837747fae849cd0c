import pytest
from django.db import IntegrityError, connection, transaction
from django.db.models.signals import pre_save

from skillops.accounts import audit, people
from skillops.accounts.models import AuditEntry
from skillops.accounts.roles import role_of


def told(rows):
    return [(row["actor"], row["action"], row["subject"]) for row in reversed(rows)]


def test_changes_are_recorded_with_who_why_and_what(admin, member):
    ann = member("viewer", "ann")
    for _ in range(2):  # the second time changes nothing
        admin.post(f"members/{ann.user.id}", {"role": "editor", "reason": "<i>on call"}, "patch")
        admin.post("project", {"time_zone": "Asia/Tokyo"}, "patch")
    invitation = admin.post("invitations", {"role": "viewer"}).json()["id"]
    admin.api.delete(f"/api/v1/invitations/{invitation}")
    admin.api.delete(f"/api/v1/members/{ann.user.id}")

    assert told(admin.get("audit", actor="admin")["results"]) == [
        ("admin", "member.role_changed", "user:ann"),
        ("admin", "project.changed", f"project:{admin.project.slug}"),
        ("admin", "invitation.created", f"invitation:{invitation}"),
        ("admin", "invitation.revoked", f"invitation:{invitation}"),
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
            people.set_role(user=admin.user, project=admin.project, role="viewer")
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
        lambda: connection.cursor().execute(f"DELETE FROM {table}"),
    ]
    if connection.vendor == "sqlite":
        attempts.append(lambda: connection.cursor().execute(f"REPLACE INTO {table} SELECT * FROM {table}"))

    for attempt in attempts:
        with pytest.raises(IntegrityError, match="append-only"), transaction.atomic():
            attempt()

    assert list(entries.values()) == before


def test_paging_is_not_shifted_by_new_entries_and_keeps_to_the_project(admin, member, make_project):
    member("viewer")
    member("viewer", "outsider", make_project())
    everything = admin.get("audit")["results"]

    first = admin.get("audit", limit=3)
    member("editor")
    second = admin.get("audit", limit=3, cursor=first["next"])

    assert len(everything) == 4
    assert (first["results"] + second["results"], second["next"]) == (everything, None)
    assert 'rel="next"' in admin.page("settings/audit", limit=3)
    for query in ({"cursor": "x"}, {"cursor": "9" * 30}, {"subject": "\0"}):
        assert admin.api.get("/api/v1/audit", query).status_code == 400
        assert admin.browser.get(admin.url("settings/audit"), query).status_code == 400

"""The database itself refuses to change the audit log, whatever code asks."""

from typing import Any

from django.db import migrations

TABLE = "accounts_auditentry"
ABORT = "BEGIN SELECT RAISE(ABORT, 'the audit log is append-only'); END"
GUARDS = {
    "sqlite": [
        f"CREATE TRIGGER audit_no_update BEFORE UPDATE ON {TABLE} {ABORT}",
        f"CREATE TRIGGER audit_no_delete BEFORE DELETE ON {TABLE} {ABORT}",
        # INSERT OR REPLACE removes a row without firing the trigger above.
        f"CREATE TRIGGER audit_no_replace BEFORE INSERT ON {TABLE} "
        f"WHEN EXISTS (SELECT 1 FROM {TABLE} WHERE id = NEW.id) {ABORT}",
    ],
    "postgresql": [
        "CREATE FUNCTION audit_refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
        "RAISE integrity_constraint_violation USING MESSAGE = 'the audit log is append-only'; END $$",
        f"CREATE TRIGGER audit_no_change BEFORE UPDATE OR DELETE ON {TABLE} "
        "FOR EACH ROW EXECUTE FUNCTION audit_refuse()",
        f"CREATE TRIGGER audit_no_truncate BEFORE TRUNCATE ON {TABLE} EXECUTE FUNCTION audit_refuse()",
    ],
}


def guard(apps: Any, editor: Any) -> None:
    for statement in GUARDS[editor.connection.vendor]:
        editor.execute(statement, params=None)


class Migration(migrations.Migration):
    dependencies = [("accounts", "0002_invitations_and_audit")]
    operations = [migrations.RunPython(guard)]

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0006_identity_rechecks"),
        ("telemetry", "0002_resettlement"),
    ]

    operations = [
        migrations.CreateModel(
            name="ServerTool",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("tool", models.TextField()),
                ("server", models.TextField()),
                ("environment", models.TextField(blank=True)),
                ("skill", models.TextField()),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="server_tools",
                        to="accounts.project",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
                "indexes": [models.Index(fields=["project", "tool"], name="server_tools_by_name")],
            },
        ),
    ]

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0007_environments"),
        ("telemetry", "0003_server_tool"),
    ]

    operations = [
        migrations.CreateModel(
            name="ReportedTool",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("environment", models.TextField()),
                ("title", models.TextField(blank=True)),
                ("definition", models.TextField()),
                ("fingerprint", models.CharField(max_length=64)),
                ("previous_fingerprint", models.CharField(blank=True, max_length=64)),
                ("history", models.JSONField(default=list)),
                ("default_version", models.TextField(blank=True)),
                ("accepted_schema", models.TextField(blank=True)),
                ("is_listed", models.BooleanField(default=True)),
                ("reported_at", models.DateTimeField()),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="reported_tools",
                        to="accounts.project",
                    ),
                ),
                (
                    "server_tool",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="telemetry.servertool",
                    ),
                ),
            ],
            options={
                "ordering": ["server_tool_id"],
            },
        ),
    ]

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0006_identity_rechecks"),
        ("operations", "0002_cache_table"),
    ]

    operations = [
        migrations.CreateModel(
            name="Discards",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("hour", models.IntegerField()),
                (
                    "signal",
                    models.CharField(
                        choices=[("logs", "Log records"), ("metrics", "Exports of metrics")], max_length=10
                    ),
                ),
                ("name", models.CharField(max_length=80)),
                ("total", models.BigIntegerField(default=0)),
                ("last_us", models.BigIntegerField(default=0)),
                ("example", models.CharField(max_length=300)),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="accounts.project"
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        models.F("project"),
                        models.F("hour"),
                        models.F("signal"),
                        models.F("name"),
                        name="one_discards_row",
                    )
                ],
            },
        ),
    ]

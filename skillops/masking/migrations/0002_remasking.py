import django.db.models.deletion
from django.db import migrations, models

import skillops.core.times


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0006_identity_rechecks"),
        ("masking", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Remasking",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at_us", models.BigIntegerField(default=skillops.core.times.now_us)),
                ("trace_keys", models.JSONField(default=list)),
                ("hours", models.JSONField(default=list)),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="accounts.project"
                    ),
                ),
            ],
        ),
    ]

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0006_identity_rechecks"),
        ("registry", "0002_adoption_and_first_ratings"),
    ]

    operations = [
        migrations.AddField(
            model_name="skill",
            name="reported_drift",
            field=models.TextField(blank=True),
        ),
        migrations.CreateModel(
            name="Sighting",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("tool", models.TextField()),
                ("server", models.TextField(blank=True)),
                ("environment", models.TextField(blank=True)),
                ("digest", models.CharField(max_length=64)),
                ("offered", models.BooleanField()),
                ("description", models.TextField(null=True)),
                ("parameters", models.TextField(null=True)),
                ("first_us", models.BigIntegerField()),
                ("last_us", models.BigIntegerField()),
                ("periods", models.TextField()),
                ("first_trace", models.CharField(max_length=64)),
                ("last_trace", models.CharField(max_length=64)),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="sightings",
                        to="accounts.project",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("project", "tool", "server", "environment", "digest", "offered"),
                        name="one_sighting",
                    )
                ],
            },
        ),
    ]

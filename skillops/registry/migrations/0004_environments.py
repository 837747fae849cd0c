import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("registry", "0003_sightings"),
    ]

    operations = [
        migrations.AddField(
            model_name="catalogue",
            name="protected_environments",
            field=models.JSONField(default=list),
        ),
        migrations.CreateModel(
            name="EnvironmentRelease",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("environment", models.CharField(max_length=128)),
                ("stored_release", models.JSONField(null=True)),
                ("revision", models.PositiveIntegerField()),
                ("restorable", models.JSONField(default=dict)),
                (
                    "skill",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="environment_releases",
                        to="registry.skill",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("skill", "environment"), name="one_release_per_environment"
                    )
                ],
            },
        ),
    ]

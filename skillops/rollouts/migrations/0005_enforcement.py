import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0007_environments"),
        ("registry", "0004_environments"),
        ("rollouts", "0004_environments"),
    ]

    operations = [
        migrations.CreateModel(
            name="Evidence",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("environment", models.CharField(max_length=128)),
                ("changed_at", models.DateTimeField()),
                ("agents", models.JSONField(null=True)),
            ],
        ),
        migrations.RemoveConstraint(
            model_name="fetch",
            name="one_fetch_per_skill",
        ),
        migrations.AddField(
            model_name="fetch",
            name="environment",
            field=models.CharField(default="production", max_length=128),
        ),
        migrations.AlterField(
            model_name="fetch",
            name="how",
            field=models.CharField(
                choices=[
                    ("rule_set", "Whole rule set"),
                    ("ofrep_bulk", "OFREP, all skills"),
                    ("ofrep_flag", "OFREP, this skill"),
                    ("user_tools", "One user's tools"),
                ],
                max_length=16,
            ),
        ),
        migrations.AddConstraint(
            model_name="fetch",
            constraint=models.UniqueConstraint(
                fields=("project", "skill", "environment"), name="one_fetch_per_environment"
            ),
        ),
        migrations.AddField(
            model_name="evidence",
            name="skill",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="evidence", to="registry.skill"
            ),
        ),
        migrations.AddConstraint(
            model_name="evidence",
            constraint=models.UniqueConstraint(
                fields=("skill", "environment"), name="one_evidence_per_skill"
            ),
        ),
    ]

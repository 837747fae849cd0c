from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("rollouts", "0003_merged_requests"),
    ]

    operations = [
        migrations.AddField(
            model_name="change",
            name="environment",
            field=models.CharField(default="production", max_length=128),
        ),
        migrations.AddField(
            model_name="change",
            name="promotion",
            field=models.JSONField(null=True),
        ),
        migrations.AddField(
            model_name="event",
            name="environment",
            field=models.CharField(default="production", max_length=128),
        ),
        migrations.AlterField(
            model_name="change",
            name="action",
            field=models.CharField(
                choices=[
                    ("skill.baseline", "Recorded as live"),
                    ("skill.rolled_out", "Rolled out"),
                    ("skill.rolled_back", "Rolled back"),
                    ("skill.paused", "Rollout paused"),
                    ("skill.resumed", "Rollout resumed"),
                    ("skill.switched_off", "Taken offline"),
                    ("skill.switched_on", "Brought online"),
                    ("skill.whitelist_off", "Whitelist switched off"),
                    ("skill.whitelist_on", "Whitelist switched on"),
                    ("skill.whitelist_changed", "Whitelist changed"),
                    ("skill.rated", "Risk rated"),
                    ("skill.separated", "Given its own release"),
                    ("skill.rejoined", "Returned to production's release"),
                    ("group.changed", "Group changed"),
                ],
                max_length=32,
            ),
        ),
        migrations.AlterField(
            model_name="event",
            name="action",
            field=models.CharField(
                choices=[
                    ("skill.baseline", "Recorded as live"),
                    ("skill.rolled_out", "Rolled out"),
                    ("skill.rolled_back", "Rolled back"),
                    ("skill.paused", "Rollout paused"),
                    ("skill.resumed", "Rollout resumed"),
                    ("skill.switched_off", "Taken offline"),
                    ("skill.switched_on", "Brought online"),
                    ("skill.whitelist_off", "Whitelist switched off"),
                    ("skill.whitelist_on", "Whitelist switched on"),
                    ("skill.whitelist_changed", "Whitelist changed"),
                    ("skill.rated", "Risk rated"),
                    ("skill.separated", "Given its own release"),
                    ("skill.rejoined", "Returned to production's release"),
                    ("group.changed", "Group changed"),
                ],
                max_length=32,
            ),
        ),
    ]

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    """Looks are only a schedule, which the guard's next run writes again, so the table is replaced."""

    dependencies = [("guard", "0001_initial")]

    operations = [
        migrations.DeleteModel("Look"),
        migrations.CreateModel(
            name="Look",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "skill",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="looks", to="registry.skill"
                    ),
                ),
                ("environment", models.CharField(default="production", max_length=128)),
                ("revision", models.PositiveIntegerField()),
                ("at", models.DateTimeField(null=True)),
                ("next_at", models.DateTimeField()),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("skill", "environment"), name="one_look_per_release")
                ]
            },
        ),
    ]

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0007_environments"),
        ("telemetry", "0003_server_tool"),
    ]

    operations = [
        migrations.CreateModel(
            name="UnlinkedGateway",
            fields=[
                (
                    "project",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="accounts.project",
                    ),
                ),
            ],
        ),
    ]

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("lifetime", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="erasure",
            name="redacted",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="erasure",
            name="still_quoted",
            field=models.JSONField(default=list),
        ),
    ]

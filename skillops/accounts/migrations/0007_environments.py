from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0006_identity_rechecks"),
    ]

    operations = [
        migrations.AddField(
            model_name="token",
            name="environment",
            field=models.CharField(blank=True, max_length=128),
        ),
    ]

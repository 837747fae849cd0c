from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("suspects", "0004_agents_and_servers")]
    operations = [
        migrations.AddField(model_name="scan", name="by_guard", field=models.BooleanField(default=False))
    ]

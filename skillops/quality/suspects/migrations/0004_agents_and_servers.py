from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("suspects", "0003_expired_sample")]
    operations = [
        migrations.AddField(model_name="suspect", name=name, field=models.TextField(blank=True, default=""))
        for name in ("agent", "server")
    ]

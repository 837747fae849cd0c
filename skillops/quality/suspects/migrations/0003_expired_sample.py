from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("suspects", "0002_feedback_and_schedule")]
    operations = [
        migrations.AddField(model_name="scan", name="expired_sample", field=models.JSONField(default=list))
    ]

"""Apart from the previous one, since PostgreSQL may refuse to alter a table whose rows have just changed."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("evals", "0004_contributions")]
    operations = [migrations.RemoveField(model_name="case", name="verdict")]

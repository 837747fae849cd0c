from django.apps import AppConfig


class RetentionConfig(AppConfig):
    name = "skillops.retention"
    label = "lifetime"  # stored in table names, migrations and backups

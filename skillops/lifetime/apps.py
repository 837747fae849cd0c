from django.apps import AppConfig


class RetentionConfig(AppConfig):
    name = "skillops.lifetime"
    label = "lifetime"  # stored in table names, migrations and backups

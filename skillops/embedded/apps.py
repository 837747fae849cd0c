from django.apps import AppConfig


class ServerConfig(AppConfig):
    name = "skillops.embedded"
    label = "embedded"  # stored in table names and in the record of migrations

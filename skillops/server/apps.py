from django.apps import AppConfig


class ServerConfig(AppConfig):
    name = "skillops.server"
    label = "embedded"  # stored in table names and in the record of migrations

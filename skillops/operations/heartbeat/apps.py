from django.apps import AppConfig


class HeartbeatConfig(AppConfig):
    name = "skillops.operations.heartbeat"
    label = "embedded"  # stored in table names and in the record of migrations

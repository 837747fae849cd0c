from django.apps import AppConfig
from django.conf import settings

from skillops.operations import logs


class OperationsConfig(AppConfig):
    name = "skillops.operations"

    def ready(self) -> None:
        if settings.LOG_FORMAT == "json":
            logs.capture_uncaught()

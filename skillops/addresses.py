"""Where people reach this server, for links that are printed or sent."""

from django.conf import settings

LAST_SERVED = "served-at"


def base_url() -> str:
    if settings.PUBLIC_URL:
        return settings.PUBLIC_URL
    record = settings.DATA_DIR / LAST_SERVED
    return record.read_text() if record.exists() else f"http://{settings.BIND}"


def record(url: str) -> None:
    (settings.DATA_DIR / LAST_SERVED).write_text(url)

"""Sending one message, and finding out whether it arrived."""

import logging
import re
from contextvars import ContextVar
from typing import Any
from urllib.parse import unquote

import apprise
import httpx
from django.utils.translation import gettext as _

from skillops.alerts import services
from skillops.core.errors import InvalidRequest

TIMEOUT_S = 10
WECOM_BYTES = 2048
CHAT_BYTES = 15_000
# Mentions and links are written <!channel>, <at user_id="all">, @all and [text](url).
INERT = str.maketrans("<>@", "＜＞＠")

_complaints: ContextVar[list[str]] = ContextVar("complaints")


class Undelivered(Exception):
    """Says why, without the address's secrets."""


class _Listener(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _complaints.get([]).append(record.getMessage())


# Apprise gives its reasons only to its log, and may quote a token there; httpx logs whole URLs.
_log = logging.getLogger("apprise")
_log.addHandler(_Listener())
_log.setLevel(logging.WARNING)
_log.propagate = False
logging.getLogger("httpx").setLevel(logging.WARNING)


def send(url: str, title: str, body: str, link: str = "", tone: str = "info") -> None:
    complaints: list[str] = []
    listening = _complaints.set(complaints)
    name = ""
    try:
        service = services.build(url)
        name = services.describe(service)
        if _send(service, name, title, body, link, tone):
            return
    except (Undelivered, InvalidRequest) as error:
        complaints.append(str(error))
    except Exception as error:  # whatever a library raises is this message's failure, not the outbox's
        complaints.append(f"{type(error).__name__}: {error}")
    finally:
        _complaints.reset(listening)
    reason = " ".join(complaints) or _("The service did not take the message.")
    for secret in sorted(re.findall(r"[^/:@?&=]{6,}", f"{url}/{unquote(url)}"), key=len, reverse=True):
        if secret.lower() not in name.lower():
            reason = reason.replace(secret, "…")
    raise Undelivered(reason[:500])


def _send(service: Any, name: str, title: str, body: str, link: str, tone: str) -> bool:
    if not name.startswith(("E-mail", "Webhook")):
        title, body = (text.translate(INERT).replace("](", "] (") for text in (title, body))
        room = (WECOM_BYTES if name == "WeCom" else CHAT_BYTES) - len(f"{title}\n\n{link}".encode())
        if len(data := body.encode()) > room:
            body = data[: max(room - len("…".encode()), 0)].decode(errors="ignore") + "…"
    text = f"{body}\n{link}".strip()
    if name == "WeCom":
        return _tell_robot(service.api_url, f"{title}\n{text}")
    if name == "DingTalk":
        address = service.notify_url.format(token=service.token)
        if service.secret:
            address += "&timestamp={}&sign={}".format(*service.get_signature())
        return _tell_robot(address, f"{title}\n{text}")
    service.socket_connect_timeout = service.socket_read_timeout = TIMEOUT_S
    return service.notify(
        body=text, title=title, notify_type=apprise.NotifyType(tone), body_format=apprise.NotifyFormat.TEXT
    )


def _tell_robot(address: str, text: str) -> bool:
    """DingTalk and WeCom refuse with a 200 and an `errcode`, which apprise does not read."""
    response = httpx.post(address, json={"msgtype": "text", "text": {"content": text}}, timeout=TIMEOUT_S)
    if response.status_code != 200:
        raise Undelivered(_("The robot answered HTTP %d.") % response.status_code)
    answer = response.json()
    if answer.get("errcode") != 0:
        message = _("The robot refused it: %(reason)s (code %(code)s).")
        raise Undelivered(message % {"reason": answer.get("errmsg"), "code": answer.get("errcode")})
    return True

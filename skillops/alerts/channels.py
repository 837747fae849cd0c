"""Sending one message, and finding out whether it arrived."""

import logging
import re
from contextvars import ContextVar
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import apprise
import httpx
from apprise.plugins import url_to_dict
from django.utils.translation import gettext as _

from skillops.core.errors import InvalidRequest

# Apprise also has schemes for the desktop, the system log and the like.
SCHEMES = {
    "slack": "Slack",
    "feishu": "Feishu",
    "lark": "Lark",
    "dingtalk": "DingTalk",
    "wecombot": "WeCom",
    "mailto": "E-mail",
    "mailtos": "E-mail",
    "json": "Webhook",
    "jsons": "Webhook",
}
# Other options, such as Slack's `template` and e-mail's `pgpprv`, read this machine's files.
OPTIONS = ("to", "cc", "bcc", "from", "name", "reply", "smtp", "user", "pass", "mode", "secret", "verify")
# By host: the path and query of a chat product's own webhook URL, and apprise's form of it.
PASTED = {
    "open.feishu.cn": (r"/open-apis/bot/v2/hook/([\w-]+)/?", r"feishu://\1"),
    "open.larksuite.com": (r"/open-apis/bot/v2/hook/([\w-]+)/?", r"lark://\1"),
    "oapi.dingtalk.com": (r"/robot/send\?access_token=(\w+)(?:&(secret=\w+))?", r"dingtalk://\1/?\2"),
    "qyapi.weixin.qq.com": (r"/cgi-bin/webhook/send\?key=([\w-]+)", r"wecombot://\1"),
    "hooks.slack.com": (r"/services/(\w+/\w+/\w+)/?", r"slack://\1"),
}


def parse_address(url: str) -> Any:
    """The service for `url`. Nothing is contacted, and no refusal quotes the address."""
    try:
        parts = urlsplit(url)
        parts.port  # noqa: B018 (it raises for a port that is no number)
    except ValueError:
        raise _malformed() from None
    if parts.scheme not in ("http", "https"):
        return _instantiate(url)
    if parts.hostname in PASTED:
        pattern, form = PASTED[parts.hostname]
        if found := re.fullmatch(pattern, parts.path + (parts.query and f"?{parts.query}")):
            return _instantiate(found.expand(form).removesuffix("?"))
        message = _("This is not a robot's incoming webhook URL at %s. Copy it again, whole.")
        raise InvalidRequest(message % parts.hostname, field="url")
    service = _instantiate(f"{parts.scheme.replace('http', 'json')}://{parts.netloc}")
    # Set afterwards, since apprise would take the query for options of its own.
    service.fullpath, service.params = parts.path, parse_qsl(parts.query, keep_blank_values=True)
    return service


def service_name(service: Any) -> str:
    """What may be shown of an address."""
    protocol = service.secure_protocol
    name = SCHEMES[protocol if isinstance(protocol, str) else protocol[0]]
    return f"{name} ({service.host})" if name in ("E-mail", "Webhook") else name


def _instantiate(url: str) -> Any:
    scheme = url.partition("://")[0].lower()
    if scheme not in SCHEMES:
        message = _("Paste a webhook's https:// URL, or an address that starts with one of %s.")
        raise InvalidRequest(message % ", ".join(f"{name}://" for name in SCHEMES), field="url")
    if not (parsed := url_to_dict(url)):
        raise _malformed()
    # A leading +, - or : adds a header, a query parameter or a key of the body.
    if any(name not in OPTIONS and not name.startswith(("+", "-", ":")) for name in parsed["qsd"]):
        raise InvalidRequest(_("An address takes only these options: %s.") % ", ".join(OPTIONS), field="url")
    # A redirect turns the POST into a GET, whose 200 would pass for a delivery.
    asset = apprise.AppriseAsset(app_id="SkillOps", app_desc="SkillOps", http_redirects=False)
    asset.image_url_mask = asset.image_url_logo = ""
    service = apprise.Apprise.instantiate(parsed | {"format": "text"}, asset=asset)
    if service is None:
        raise _malformed()
    if scheme.startswith("mailto") and not getattr(service, "targets", None):
        raise InvalidRequest(_("Name the recipients, as in ?to=team@example.com."), field="url")
    return service


def _malformed() -> InvalidRequest:
    return InvalidRequest(
        _("The address is incomplete or malformed. Check its host, port and token."), field="url"
    )


TIMEOUT_S = 10
WECOM_BYTES = 2048
CHAT_BYTES = 15_000
# Mentions and links are written <!channel>, <at user_id="all">, @all and [text](url).
INERT = str.maketrans("<>@", "＜＞＠")

_complaints: ContextVar[list[str]] = ContextVar("complaints")


class DeliveryError(Exception):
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
        service = parse_address(url)
        name = service_name(service)
        if _send(service, name, title, body, link, tone):
            return
    except (DeliveryError, InvalidRequest) as error:
        complaints.append(str(error))
    except Exception as error:  # whatever a library raises is this message's failure, not the outbox's
        complaints.append(f"{type(error).__name__}: {error}")
    finally:
        _complaints.reset(listening)
    reason = " ".join(complaints) or _("The service did not take the message.")
    for secret in sorted(re.findall(r"[^/:@?&=]{6,}", f"{url}/{unquote(url)}"), key=len, reverse=True):
        if secret.lower() not in name.lower():
            reason = reason.replace(secret, "…")
    raise DeliveryError(reason[:500])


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
        raise DeliveryError(_("The robot answered HTTP %d.") % response.status_code)
    answer = response.json()
    if answer.get("errcode") != 0:
        message = _("The robot refused it: %(reason)s (code %(code)s).")
        raise DeliveryError(message % {"reason": answer.get("errmsg"), "code": answer.get("errcode")})
    return True

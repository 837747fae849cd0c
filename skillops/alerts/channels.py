"""Parses a destination's address and sends it one message, mostly with apprise. A robot is a chat bot."""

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

# The only schemes allowed. Apprise has others that act on this machine, such as its desktop and system log.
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
ALLOWED_OPTIONS = (
    *("to", "cc", "bcc", "from", "name", "reply"),
    *("smtp", "user", "pass", "mode", "secret", "verify"),
)
# By host: a pattern for the path and query of a chat product's webhook URL, and the apprise URL it becomes.
WEBHOOK_URLS = {
    "open.feishu.cn": (r"/open-apis/bot/v2/hook/([\w-]+)/?", r"feishu://\1"),
    "open.larksuite.com": (r"/open-apis/bot/v2/hook/([\w-]+)/?", r"lark://\1"),
    "oapi.dingtalk.com": (r"/robot/send\?access_token=(\w+)(?:&(secret=\w+))?", r"dingtalk://\1/?\2"),
    "qyapi.weixin.qq.com": (r"/cgi-bin/webhook/send\?key=([\w-]+)", r"wecombot://\1"),
    "hooks.slack.com": (r"/services/(\w+/\w+/\w+)/?", r"slack://\1"),
}

TIMEOUT_S = 10
MAX_WECOM_BYTES = 2048
MAX_CHAT_BYTES = 15_000
# A skill's name must not become a mention or a link in a chat: <!channel>, <at user_id="all">, @all or
# [text](url). Full-width characters look alike but have no effect.
ESCAPE_MARKUP = str.maketrans("<>@", "＜＞＠")

_send_errors: ContextVar[list[str]] = ContextVar("send_errors")


class DeliveryError(Exception):
    """A message was not delivered. The text says why, without the address's secrets."""


class _ErrorCollector(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _send_errors.get([]).append(record.getMessage())


# Apprise gives its reasons only to its log, and may quote a token there; httpx logs whole URLs.
_apprise_logger = logging.getLogger("apprise")
_apprise_logger.addHandler(_ErrorCollector())
_apprise_logger.setLevel(logging.WARNING)
_apprise_logger.propagate = False
logging.getLogger("httpx").setLevel(logging.WARNING)


def parse_address(url: str) -> Any:
    """Return the apprise service for `url`. This contacts nothing, and its errors never quote the address."""
    try:
        parts = urlsplit(url)
        parts.port  # noqa: B018 (reading it raises if the port is not a number)
    except ValueError:
        raise _malformed_error() from None
    if parts.scheme not in ("http", "https"):
        return _instantiate(url)
    if parts.hostname in WEBHOOK_URLS:
        pattern, template = WEBHOOK_URLS[parts.hostname]
        if match := re.fullmatch(pattern, parts.path + (parts.query and f"?{parts.query}")):
            return _instantiate(match.expand(template).removesuffix("?"))
        message = _("This is not a robot's incoming webhook URL at %s. Copy it again, whole.")
        raise InvalidRequest(message % parts.hostname, field="url")
    service = _instantiate(f"{parts.scheme.replace('http', 'json')}://{parts.netloc}")
    # Set the path and query afterwards, since apprise would mistake the query for its own options.
    service.fullpath, service.params = parts.path, parse_qsl(parts.query, keep_blank_values=True)
    return service


def service_name(service: Any) -> str:
    """Return a name such as "Slack" or "Webhook (example.com)", which holds none of the address's secrets."""
    protocol = service.secure_protocol
    name = SCHEMES[protocol if isinstance(protocol, str) else protocol[0]]
    return f"{name} ({service.host})" if name in ("E-mail", "Webhook") else name


def _instantiate(url: str) -> Any:
    scheme = url.partition("://")[0].lower()
    if scheme not in SCHEMES:
        message = _("Paste a webhook's https:// URL, or an address that starts with one of %s.")
        raise InvalidRequest(message % ", ".join(f"{name}://" for name in SCHEMES), field="url")
    if not (fields := url_to_dict(url)):
        raise _malformed_error()
    option_names = fields["qsd"]  # apprise's parsed query string
    # A leading +, - or : adds a header, a query parameter or a key of the body.
    if any(name not in ALLOWED_OPTIONS and not name.startswith(("+", "-", ":")) for name in option_names):
        message = _("An address takes only these options: %s.")
        raise InvalidRequest(message % ", ".join(ALLOWED_OPTIONS), field="url")
    # A redirect turns the POST into a GET, whose 200 would be mistaken for a delivery.
    asset = apprise.AppriseAsset(app_id="SkillOps", app_desc="SkillOps", http_redirects=False)
    asset.image_url_mask = asset.image_url_logo = ""
    service = apprise.Apprise.instantiate(fields | {"format": "text"}, asset=asset)
    if service is None:
        raise _malformed_error()
    if scheme.startswith("mailto") and not getattr(service, "targets", None):
        raise InvalidRequest(_("Name the recipients, as in ?to=team@example.com."), field="url")
    return service


def _malformed_error() -> InvalidRequest:
    message = _("The address is incomplete or malformed. Check its host, port and token.")
    return InvalidRequest(message, field="url")


def send(url: str, title: str, body: str, link: str = "", tone: str = "info") -> None:
    """Send a message now, or raise DeliveryError."""
    errors: list[str] = []
    reset_token = _send_errors.set(errors)
    name = ""
    try:
        service = parse_address(url)
        name = service_name(service)
        if _send(service, name, title, body, link, tone):
            return
    except (DeliveryError, InvalidRequest) as error:
        errors.append(str(error))
    except Exception as error:  # a library's error must fail only this message, and not stop the outbox
        errors.append(f"{type(error).__name__}: {error}")
    finally:
        _send_errors.reset(reset_token)
    reason = " ".join(errors) or _("The service did not take the message.")
    for secret in sorted(re.findall(r"[^/:@?&=]{6,}", f"{url}/{unquote(url)}"), key=len, reverse=True):
        if secret.lower() not in name.lower():
            reason = reason.replace(secret, "…")
    raise DeliveryError(reason[:500])


def _send(service: Any, name: str, title: str, body: str, link: str, tone: str) -> bool:
    if not name.startswith(("E-mail", "Webhook")):
        title, body = (text.translate(ESCAPE_MARKUP).replace("](", "] (") for text in (title, body))
        max_bytes = MAX_WECOM_BYTES if name == "WeCom" else MAX_CHAT_BYTES
        max_bytes -= len(f"{title}\n\n{link}".encode())
        if len(data := body.encode()) > max_bytes:
            body = data[: max(max_bytes - len("…".encode()), 0)].decode(errors="ignore") + "…"
    text = f"{body}\n{link}".strip()
    if name == "WeCom":
        return _post_to_robot(service.api_url, f"{title}\n{text}")
    if name == "DingTalk":
        address = service.notify_url.format(token=service.token)
        if service.secret:
            address += "&timestamp={}&sign={}".format(*service.get_signature())
        return _post_to_robot(address, f"{title}\n{text}")
    service.socket_connect_timeout = service.socket_read_timeout = TIMEOUT_S
    return service.notify(
        body=text, title=title, notify_type=apprise.NotifyType(tone), body_format=apprise.NotifyFormat.TEXT
    )


def _post_to_robot(address: str, text: str) -> bool:
    """Post directly: DingTalk and WeCom reject with a 200 and an `errcode`, which apprise overlooks."""
    response = httpx.post(address, json={"msgtype": "text", "text": {"content": text}}, timeout=TIMEOUT_S)
    if response.status_code != 200:
        raise DeliveryError(_("The robot answered HTTP %d.") % response.status_code)
    answer = response.json()
    if answer.get("errcode") != 0:
        message = _("The robot refused it: %(reason)s (code %(code)s).")
        raise DeliveryError(message % {"reason": answer.get("errmsg"), "code": answer.get("errcode")})
    return True

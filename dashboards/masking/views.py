"""The masking settings page."""

from django.http import HttpResponse
from django.utils.translation import gettext_lazy as _

from dashboards.common.pages import PageContext, page
from skillops.masking import policies
from skillops.masking.masks import ADDRESS, CARD, EMAIL, ID, NAME, PHONE
from skillops.masking.rules import API_KEYS, RULES, SECRET_KEYS

RULE_DESCRIPTIONS = {
    SECRET_KEYS: _("Values of keys such as password, token and cookie"),
    API_KEYS: _("Known prefixes such as sk-, bearer tokens, JWTs and private keys"),
    EMAIL: _("Anywhere in a text"),
    PHONE: _("Chinese and international numbers, however they are spaced"),
    ID: _("Chinese ID numbers with a valid check digit, and keys such as passport"),
    CARD: _("A known issuer with a valid check digit, and keys such as iban"),
    NAME: _("Values of keys such as first_name and recipient"),
    ADDRESS: _("Values of keys such as address and street"),
}
SAMPLE = """{
  "order_id": "202612250930001234",
  "note": "请打 138-0013-8000 或写信到 li.lei@example.com",
  "recipient": {"name": "李雷", "phone": "+86 13800138000"},
  "password": "correct horse"
}"""


@page("settings")
def rules(ctx: PageContext) -> HttpResponse:
    policy = policies.get_or_default(ctx.project.id)
    switches = policies.rule_switches(policy)
    return ctx.render(
        "masking/page.html",
        enabled=policy.enabled,
        rules=[(rule, RULES[rule], RULE_DESCRIPTIONS[rule], is_on) for rule, is_on in switches.items()],
        lists={name: "\n".join(getattr(policy, name)) for name in policies.LIST_FIELDS},
        sample=SAMPLE,
    )

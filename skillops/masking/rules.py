"""The built-in masking rules, and a project's choice among them."""

from dataclasses import dataclass

from django.utils.translation import gettext_lazy as _

from skillops.masking.masks import ADDRESS, CARD, EMAIL, ID, NAME, PHONE

SECRET_KEYS, API_KEYS = "secret_keys", "api_keys"  # secrets found by their key's name, and by their format
RULES = {
    SECRET_KEYS: _("Passwords and tokens"),
    API_KEYS: _("API keys"),
    EMAIL: _("E-mail addresses"),
    PHONE: _("Phone numbers"),
    ID: _("ID numbers"),
    CARD: _("Bank cards"),
    NAME: _("People's names"),
    ADDRESS: _("Postal addresses"),
}


@dataclass(frozen=True)
class MaskingRules:
    """The built-in rules that are on, and a project's own keys, patterns and exemptions."""

    on: frozenset[str] = frozenset(RULES)
    keys: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    exempt_keys: tuple[str, ...] = ()
    exempt_values: tuple[str, ...] = ()

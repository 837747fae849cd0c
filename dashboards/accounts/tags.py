from django import template
from django.conf import settings

register = template.Library()


@register.simple_tag
def ways_in() -> dict[str, object]:
    """How people sign in here. `provider` is its label, or empty."""
    provider = settings.OIDC_LABEL if settings.OIDC_ISSUER else ""
    return {"password": settings.PASSWORD_SIGN_IN, "provider": provider}

from django.db import models
from django.utils.translation import gettext_lazy as _

from skillops.accounts.models import Project


class Currency(models.TextChoices):
    USD = "USD", _("US dollars")
    CNY = "CNY", _("Yuan")


class Price(models.Model):
    """A project's own price for a model, per million tokens. It overrides the built-in table."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="prices")
    model = models.CharField(max_length=256)  # in lower case
    currency = models.CharField(max_length=3, choices=Currency, default=Currency.USD)
    # The rate when the price was set, so that past costs don't drift with a setting.
    units_per_dollar = models.FloatField(default=1)
    input = models.FloatField()
    output = models.FloatField()
    cached_input = models.FloatField(null=True)
    updated_at = models.DateTimeField(auto_now=True)

    class Meta:
        ordering = ["model"]
        constraints = [models.UniqueConstraint(fields=["project", "model"], name="one_price_per_model")]

    def __str__(self) -> str:
        return self.model

    @property
    def yuan_per_dollar(self) -> float | None:
        return self.units_per_dollar if self.currency == Currency.CNY else None


class ErrorClass(models.TextChoices):
    PARAM = "param", _("Parameter")
    PERMISSION = "permission", _("Permission")
    BUSINESS = "business", _("Business")
    SYSTEM = "system", _("System")


class ErrorRule(models.Model):
    """Gives a class to the error codes that match a shell-style pattern, ahead of the built-in rules."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="error_rules")
    pattern = models.CharField(max_length=200)
    error_class = models.CharField(max_length=16, choices=ErrorClass)

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["project", "pattern"], name="one_class_per_pattern")]

    def __str__(self) -> str:
        return self.pattern

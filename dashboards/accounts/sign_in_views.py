"""Signing in with a password, setting a password, and accepting an invitation."""

from typing import Any

from django.conf import settings
from django.contrib.auth import forms, login, views
from django.contrib.auth.decorators import login_required
from django.contrib.auth.forms import UserCreationForm
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods
from django.views.generic import FormView

from dashboards.common import error_pages
from skillops.accounts import addresses, invitations, login_throttle, projects
from skillops.accounts.models import User
from skillops.core.errors import Forbidden, InvalidRequest


class SignInForm(forms.AuthenticationForm):
    def clean(self) -> dict[str, Any]:
        if self.errors:  # a field is missing, so Django checks no password
            return self.cleaned_data
        assert self.request
        with login_throttle.attempt(self.request, self.cleaned_data["username"]):
            return super().clean()

    def confirm_login_allowed(self, user: Any) -> None:
        if user.is_machine:
            raise self.get_invalid_login_error()
        if user.is_suspended:
            message = _("%s has to confirm this account. Sign in there, or ask an admin.")
            raise ValidationError(message % settings.OIDC_LABEL, code="suspended")
        super().confirm_login_allowed(user)


class ThrottledPasswordChangeForm(forms.PasswordChangeForm):
    def __init__(self, request: HttpRequest, **options: Any) -> None:
        super().__init__(**options)
        self.request = request

    def clean_old_password(self) -> str:
        with login_throttle.attempt(self.request, self.user.username):
            return super().clean_old_password()


def refuse_passwords(request: HttpRequest) -> HttpResponse:
    message = _("Passwords are switched off here. Sign in with %s.") % settings.OIDC_LABEL
    return error_pages.render_error(request, Forbidden(message), signing_in=True)


class PasswordFormView(FormView):
    """A form that accepts a password. It is refused when passwords are off, or after too many attempts."""

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if not settings.PASSWORD_SIGN_IN:
            return refuse_passwords(request)
        form = self.get_form()
        try:
            if not form.is_valid():
                return self.form_invalid(form)
        except login_throttle.TooManyAttempts as error:
            return error_pages.render_error(request, error, signing_in=True)
        response = self.form_valid(form)
        assert isinstance(request.user, User)
        login_throttle.remember_browser(response, request.user)
        return response


class SignIn(views.LoginView, PasswordFormView):
    template_name = "accounts/sign_in.html"
    form_class = SignInForm

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        User.objects.exists()  # with the database down, say so before anyone types a password
        return super().get(request, *args, **kwargs)


class Welcome(views.PasswordResetConfirmView, PasswordFormView):
    """The page behind the link that `skillops user link` prints, where a member chooses a password."""

    template_name = "accounts/welcome.html"
    post_reset_login = True
    success_url = "/"


class ChangePassword(views.PasswordChangeView, PasswordFormView):
    template_name = "accounts/password.html"
    form_class = ThrottledPasswordChangeForm
    success_url = "/"

    def get_form_kwargs(self) -> dict[str, Any]:
        return {**super().get_form_kwargs(), "request": self.request}


@login_required
def home(request: HttpRequest) -> HttpResponse:
    """Redirect to the member's newest project, which after `serve --demo` is the demo."""
    assert isinstance(request.user, User)
    if project := projects.visible_to(request.user).order_by("id").last():
        return redirect(addresses.page_path(project, "overview"))
    error = Forbidden(_("You are not a member of any project. Ask an admin."))
    return error_pages.render_error(request, error)


class SignUpForm(UserCreationForm):
    class Meta(UserCreationForm.Meta):
        model = User


@never_cache
@require_http_methods(["GET", "HEAD", "POST"])
def join(request: HttpRequest, key: str) -> HttpResponse:
    """An invitation's page. Only a POST uses the invitation up, so that a chat app's link preview cannot."""
    is_post = request.method == "POST"
    user = request.user if isinstance(request.user, User) else None
    if is_post and not user and not settings.PASSWORD_SIGN_IN:
        return refuse_passwords(request)
    form = SignUpForm(request.POST if is_post else None)
    try:
        invitation = invitations.find(key)
        if is_post and (user or form.is_valid()):
            account = user or form.save(commit=False)
            project = invitations.accept(key=key, user=account)
            response = redirect(addresses.page_path(project, "overview"))
            if not user:
                login(request, account)
                login_throttle.remember_browser(response, account)
            return response
    except InvalidRequest as error:
        return error_pages.render_error(request, error)
    is_member = user and projects.visible_to(user).contains(invitation.project)
    context = {"invitation": invitation, "form": form, "is_member": is_member}
    return render(request, "accounts/join.html", context)

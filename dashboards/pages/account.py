"""Signing in, choosing a password, and finding one's first project."""

from django.contrib.auth import views
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _

from dashboards.pages import problems
from skillops import addresses
from skillops.accounts import projects
from skillops.accounts.models import User
from skillops.errors import Forbidden

sign_in = views.LoginView.as_view(template_name="dashboards/sign_in.html")
sign_out = views.LogoutView.as_view()
welcome = views.PasswordResetConfirmView.as_view(
    template_name="dashboards/welcome.html", post_reset_login=True, success_url="/"
)
change_password = views.PasswordChangeView.as_view(template_name="dashboards/password.html", success_url="/")


@login_required
def home(request: HttpRequest) -> HttpResponse:
    """The project made last, which after `serve --demo` is the demo."""
    assert isinstance(request.user, User)
    if project := projects.visible_to(request.user).order_by("id").last():
        return redirect(addresses.page_path(project))
    return problems.explain(request, Forbidden(_("You are not a member of any project. Ask an admin.")))

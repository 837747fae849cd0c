"""The page behind an invitation's link."""

from django.conf import settings
from django.contrib.auth import login
from django.contrib.auth.forms import UserCreationForm
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods

from dashboards.accounts import sign_in_views
from dashboards.common import error_pages
from skillops.accounts import addresses, invitations, login_throttle, projects
from skillops.accounts.models import User
from skillops.core.errors import InvalidRequest


class NewcomerForm(UserCreationForm):
    class Meta(UserCreationForm.Meta):
        model = User


@never_cache
@require_http_methods(["GET", "HEAD", "POST"])
def join(request: HttpRequest, key: str) -> HttpResponse:
    """Only a POST uses the link up, so a chat program's preview does not."""
    posted = request.method == "POST"
    user = request.user if isinstance(request.user, User) else None
    if posted and not user and not settings.PASSWORD_SIGN_IN:
        return sign_in_views.refuse_passwords(request)
    form = NewcomerForm(request.POST if posted else None)
    try:
        invitation = invitations.find(key)
        if posted and (user or form.is_valid()):
            joiner = user or form.save(commit=False)
            project = invitations.accept(key=key, user=joiner)
            response = redirect(addresses.page_path(project, "overview"))
            if not user:
                login(request, joiner)
                login_throttle.remember_browser(response, joiner)
            return response
    except InvalidRequest as error:
        return error_pages.explain(request, error)
    member = user and projects.visible_to(user).contains(invitation.project)
    return render(request, "accounts/join.html", {"invitation": invitation, "form": form, "member": member})

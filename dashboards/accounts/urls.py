from django.contrib.auth.views import LogoutView
from django.urls import path

from dashboards.accounts import api, oidc_views, sign_in_views, views

site_routes = [
    path("", sign_in_views.home, name="home"),
    path("sign-in", sign_in_views.SignIn.as_view(), name="sign-in"),
    path("oidc/start", oidc_views.start, name="oidc-start"),
    path("oidc/connect", oidc_views.connect, name="oidc-connect"),
    path("oidc/claim", oidc_views.claim, name="oidc-claim"),
    path("oidc/callback", oidc_views.callback, name="oidc-callback"),
    path("sign-out", LogoutView.as_view(), name="sign-out"),
    path("welcome/<uidb64>/<token>", sign_in_views.Welcome.as_view(), name="welcome"),
    path("join/<str:key>", sign_in_views.join, name="join"),
    path("password", sign_in_views.ChangePassword.as_view(), name="change-password"),
]
project_pages = [
    path("settings", views.general, name="settings"),
    path("settings/members", views.members, name="members"),
    path("settings/tokens", views.token_list, name="tokens"),
]
api_routes = [
    path("project", api.CurrentProject.as_view(), name="project"),
    path("projects", api.Projects.as_view(), name="projects"),
    path("members", api.Members.as_view(), name="members"),
    path("members/<int:user_id>", api.MemberDetail.as_view(), name="member"),
    path("invitations", api.Invitations.as_view(), name="invitations"),
    path("invitations/<int:invitation_id>", api.InvitationDetail.as_view(), name="invitation"),
    path("tokens", api.Tokens.as_view(), name="tokens"),
    path("tokens/<int:token_id>", api.TokenDetail.as_view(), name="token"),
]

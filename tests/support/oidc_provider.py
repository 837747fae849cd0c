"""An OpenID Connect provider on loopback. Authlib's server checks the client, its address and PKCE."""

import threading
from dataclasses import dataclass

import flask
import httpx
from authlib.integrations.flask_oauth2 import AuthorizationServer
from authlib.oauth2 import rfc6749, rfc7636
from authlib.oidc import core
from joserfc.jwk import KeySet, RSAKey
from werkzeug.serving import make_server

DISCOVERY = "/.well-known/openid-configuration"


@dataclass
class Registration(rfc6749.ClientMixin):
    """SkillOps as the provider's registered client."""

    site: str = "http://testserver"  # SkillOps's address
    method: str = "client_secret_basic"  # how the client authenticates at the token endpoint
    id: str = "skillops"
    secret: str = "s3cret"
    grants: tuple = ("authorization_code", "refresh_token")
    may_be_offline: bool = True  # whether it may ask for the scope `offline_access`

    def get_client_id(self):
        return self.id

    def get_allowed_scope(self, scope):
        if "offline_access" in scope and not self.may_be_offline:
            raise rfc6749.InvalidScopeError
        return scope

    def check_redirect_uri(self, redirect_uri):
        return redirect_uri == f"{self.site}/oidc/callback"

    def check_client_secret(self, client_secret):
        return client_secret == self.secret

    def check_endpoint_auth_method(self, method, endpoint):
        return method == self.method

    def check_response_type(self, response_type):
        return response_type == "code"

    def check_grant_type(self, grant_type):
        return grant_type in self.grants


class Code(core.AuthorizationCodeMixin):
    def __init__(self, text, request):
        self.text, self.user, self.request_data = text, request.user, dict(request.payload.data)
        self.code_challenge, self.code_challenge_method = self.request_data["code_challenge"], "S256"

    def get_redirect_uri(self):
        return self.request_data["redirect_uri"]

    def get_scope(self):
        return self.request_data["scope"]

    def get_nonce(self):
        return self.request_data["nonce"]

    def get_auth_time(self):
        return None


class Grant(rfc6749.AuthorizationCodeGrant):
    TOKEN_ENDPOINT_AUTH_METHODS = ["client_secret_basic", "client_secret_post", "none"]
    codes = {}

    def save_authorization_code(self, code, request):
        self.codes[code] = Code(code, request)

    def query_authorization_code(self, code, client):
        return self.codes.get(code)

    def delete_authorization_code(self, code):
        del self.codes[code.text]

    def authenticate_user(self, code):
        return code.user


@dataclass
class RefreshToken(rfc6749.TokenMixin):
    text: str
    user: dict
    scope: str

    def check_client(self, client):
        return True

    def get_scope(self):
        return self.scope


class RefreshGrant(rfc6749.RefreshTokenGrant):
    """Each refresh token works once."""

    TOKEN_ENDPOINT_AUTH_METHODS = Grant.TOKEN_ENDPOINT_AUTH_METHODS
    INCLUDE_NEW_REFRESH_TOKEN = True

    def authenticate_refresh_token(self, refresh_token):
        return self.server.refresh_tokens.get(refresh_token)

    def authenticate_user(self, token):
        return token.user

    def revoke_old_credential(self, token):
        del self.server.refresh_tokens[token.text]


class IdToken(core.OpenIDCode):
    """An ID token without profile claims, so that the client must call the userinfo endpoint."""

    def __init__(self, provider):
        super().__init__(require_nonce=True)
        self.provider = provider

    def exists_nonce(self, nonce, request):
        return False

    def get_client_claims(self, client):
        return {"iss": self.provider.url, **self.provider.claim_overrides}

    def generate_user_info(self, user, scope, claims):
        return core.UserInfo(sub=user["sub"])


class Provider:
    """`edits` changes its JSON answers, by path. `claim_overrides` replaces claims of the ID token."""

    def __init__(self):
        self.reset()
        self.keys, self.profiles = KeySet([RSAKey.generate_key(2048, auto_kid=True)]), {}
        app = flask.Flask(__name__)
        app.config["OAUTH2_REFRESH_TOKEN_GENERATOR"] = True
        self.oauth = AuthorizationServer(app, self.find_client, self.save_token)
        self.oauth.resolve_jwks = lambda: self.keys
        self.oauth.register_grant(Grant, [IdToken(self), rfc7636.CodeChallenge()])
        self.oauth.register_grant(RefreshGrant)
        self.oauth.refresh_tokens = {}
        app.add_url_rule(DISCOVERY, view_func=self.discovery)
        app.add_url_rule("/authorize", view_func=self.authorize, methods=["POST"])
        app.add_url_rule("/token", view_func=self.oauth.create_token_response, methods=["POST"])
        app.add_url_rule("/keys", "keys", lambda: self.keys.as_dict(private=False))
        app.add_url_rule("/profile", "profile", lambda: self.profiles[flask.request.authorization.token])
        app.after_request(self.edit)
        self.server = make_server("127.0.0.1", 0, app)
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        self.http = httpx.Client(trust_env=False)
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def reset(self):
        self.client, self.edits, self.claim_overrides = Registration(), {}, {}

    def find_client(self, client_id):
        return self.client if client_id == self.client.id else None

    def save_token(self, token, request):
        self.profiles[token["access_token"]] = request.user
        if text := token.get("refresh_token"):
            self.oauth.refresh_tokens[text] = RefreshToken(text, request.user, token["scope"])

    def remove(self, sub):
        """Revoke this person's refresh tokens, as when their account is removed."""
        tokens = self.oauth.refresh_tokens
        self.oauth.refresh_tokens = {
            text: token for text, token in tokens.items() if token.user["sub"] != sub
        }

    def discovery(self):
        return {
            "issuer": self.url,
            "authorization_endpoint": f"{self.url}/authorize",
            "token_endpoint": f"{self.url}/token",
            "token_endpoint_auth_methods_supported": [self.client.method],
            "jwks_uri": f"{self.url}/keys",
            "userinfo_endpoint": f"{self.url}/profile",
        }

    def authorize(self):
        user = flask.json.loads(flask.request.headers["X-Person"])
        try:
            grant = self.oauth.get_consent_grant(end_user=user)
        except rfc6749.OAuth2Error as error:
            return self.oauth.handle_error_response(None, error)
        return self.oauth.create_authorization_response(grant=grant, grant_user=user)

    def edit(self, response):
        if edit := self.edits.get(flask.request.path):
            response.set_data(flask.json.dumps(edit(response.json)))
        return response

    def answer(self, url, sub="u-1", **profile):
        """Sign in as `sub`, or decline if `sub` is empty. Returns the URL that the browser goes back to."""
        person = flask.json.dumps(sub and {"sub": sub, **profile})
        endpoint, _, query = url.partition("?")
        answer = self.http.post(endpoint, data=dict(httpx.QueryParams(query)), headers={"X-Person": person})
        assert answer.is_redirect, answer.text
        return answer.headers["Location"]

"""Who may call the service, and who may change what it does."""

import hmac
import ipaddress
import os
import secrets
import time
from dataclasses import dataclass
from urllib.parse import urlencode, urlsplit

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from clickrank.model.registry import Registry
from clickrank.service.logouts import has_logged_out, log_out
from clickrank.service.settings import Settings
from clickrank.util.errors import ClickrankError

TOKEN, ADMIN_TOKEN = "CLICKRANK_TOKEN", "CLICKRANK_ADMIN_TOKEN"
LOGIN, COOKIE = "/console/login", "clickrank"
LOGIN_SECONDS = 12 * 3_600
PUBLIC = {"/health", "/ready", "/docs", "/openapi.json", "/beacon", "/clickrank.js"}
PUBLIC |= {LOGIN, "/console/style.css"}
_STEERED = ["rules"], ["models"], ["experiments"]


@dataclass(frozen=True)
class Access:
    token: str | None = None
    admin_token: str | None = None
    """For the console and the admin routes. Unless it has one of its own, it is `token`."""
    is_local: bool = False
    """Whether only being on this machine keeps strangers out."""
    registry: Registry | None = None
    """Where logouts are kept."""

    @classmethod
    def of(cls, settings: Settings) -> "Access":
        token, admin = (os.environ.get(name, "").strip() or None for name in (TOKEN, ADMIN_TOKEN))
        if token:
            return cls(token, admin or token, registry=settings.own_registry)
        if not settings.no_token and not _is_loopback(settings.host):
            raise ClickrankError(
                f"{settings.host} can be reached from other machines, and there is no token. "
                f"Set {TOKEN}, or pass --no-token if something in front checks the callers."
            )
        return cls(
            admin_token=admin, is_local=not settings.no_token, registry=settings.own_registry
        )

    def refusal(self, request: HTTPConnection) -> Response | None:
        path, method = request.scope["path"], request.scope["method"]
        is_console = path == "/" or path.startswith("/console/")
        if path != "/beacon" and self._is_from_another_site(request, is_console):
            return JSONResponse({"detail": "Pages of other sites may not call this."}, 403)
        is_steering = is_console or (path.split("/")[1:2] in _STEERED and method != "GET")
        if path in PUBLIC or not (self.admin_token if is_steering else self.token):
            return None
        given = _bearer_token(request)
        if _is_same(given, self.admin_token) or (is_console and self._is_logged_in(request)):
            return None
        if is_console:
            back = f"{path}?{request.url.query}" if method == "GET" else "/"
            return RedirectResponse(f"{LOGIN}?{urlencode({'next': back})}", 303)
        if _is_same(given, self.token):
            detail = f"This needs the token in {ADMIN_TOKEN}."
            return JSONResponse({"detail": detail}, 403) if is_steering else None
        detail = "Send the service's token in the header `Authorization: Bearer …`."
        return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})

    def is_admin(self, given: str) -> bool:
        return _is_same(given.encode(), self.admin_token)

    def new_cookie(self) -> str:
        """It does not hold the token, and every worker can check it."""
        return self._signed(f"{int(time.time()) + LOGIN_SECONDS}.{secrets.token_hex(8)}")

    def log_out(self, request: HTTPConnection) -> None:
        """Also for any copy of its cookie."""
        if self.registry and self._is_logged_in(request):
            log_out(self.registry, request.cookies[COOKIE], time.time() + LOGIN_SECONDS)

    def _signed(self, text: str) -> str:
        key = (self.admin_token or "").encode()
        return f"{text}.{hmac.new(key, f'console {text}'.encode(), 'sha256').hexdigest()}"

    def _is_logged_in(self, request: HTTPConnection) -> bool:
        given = request.cookies.get(COOKIE, "")
        if not _is_same(given.encode(), self._signed(given.rpartition(".")[0])):
            return False
        if not self.admin_token or int(given.partition(".")[0]) < time.time():
            return False
        return not (self.registry and has_logged_out(self.registry, given))

    def _is_from_another_site(self, request: HTTPConnection, is_console: bool) -> bool:
        """Browsers say where a request comes from. Other callers send neither header."""
        headers = request.headers
        origin, site = headers.get("origin"), headers.get("sec-fetch-site")
        if self.is_local and (origin or is_console) and not _is_own_name(headers.get("host", "")):
            return True  # a site can make its own name lead to this machine
        # A browser may add a proxy's Basic password by itself, but never a bearer token.
        has_token = headers.get("authorization", "").lower().startswith("bearer ")
        if request.scope["method"] in ("GET", "HEAD") or has_token:
            return False
        if site:
            return site not in ("same-origin", "none")
        return origin is not None and origin.partition("://")[2] != headers.get("host")


class TokenCheck:
    """Comes before the routes, so that a stranger's body is never read."""

    def __init__(self, app: ASGIApp, access: Access):
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._access.refusal(HTTPConnection(scope)) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)


def _bearer_token(request: HTTPConnection) -> bytes:
    scheme, _, token = dict(request.headers.raw).get(b"authorization", b"").partition(b" ")
    return token.strip() if scheme.lower() == b"bearer" else b""


def _is_same(given: bytes, secret: str | None) -> bool:
    return secret is not None and hmac.compare_digest(given, secret.encode())


def _is_own_name(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return False
    return "." not in name or name.endswith(".localhost") or _is_loopback(name)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"

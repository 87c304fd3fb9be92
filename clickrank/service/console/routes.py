"""The console's routes, and the API's reference. Its work has a thread of its own."""

import re
from collections.abc import Awaitable, Callable, Iterator
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl

import jinja2
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from markupsafe import Markup, escape

from clickrank.evaluation.metrics import metric_name
from clickrank.io.formats.json_lines import flatten
from clickrank.service import bodies
from clickrank.service.access import COOKIE, LOGIN, LOGIN_SECONDS, Access
from clickrank.service.console import experiments, models, rules, searches
from clickrank.service.console.estimate import before_promotion
from clickrank.service.console.history import History
from clickrank.service.console.overview import overview
from clickrank.service.console.rule_form import in_words
from clickrank.service.console.trial import trying
from clickrank.service.console.versions import VersionCache
from clickrank.service.console.visit import Page, Redirect, Visit
from clickrank.service.deadline import Lane, UnavailableError
from clickrank.service.service import Service
from clickrank.util.errors import ClickrankError
from clickrank.util.names import canonical
from clickrank.util.turns import patiently

T = TypeVar("T")
Screen = Callable[[Visit], Page | Redirect | str]
_SCREENS: dict[tuple[str, str], Screen] = {
    ("GET", "/"): overview,
    ("GET", "/console/try"): trying,
    ("GET", "/console/searches"): searches.searches,
    ("GET", "/console/search"): searches.search,
    ("GET", "/console/rules"): rules.rules,
    ("POST", "/console/rules"): rules.change,
    ("GET", "/console/experiments"): experiments.experiments,
    ("POST", "/console/experiments"): experiments.change,
    ("GET", "/console/stop"): experiments.before_stopping,
    ("GET", "/console/models"): models.models,
    ("POST", "/console/models"): models.change,
    ("GET", "/console/estimate"): before_promotion,
    ("GET", "/console/report"): models.report,
}
_HEADERS = {
    # No script runs on these pages. Pictures come from wherever the catalog says.
    "Content-Security-Policy": "default-src 'none'; style-src 'self' 'unsafe-inline'; "
    "img-src http: https: data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
Schema = dict[str, Any]


class Console:
    def __init__(self, service: Service, access: Access):
        self._service = service
        self._access = access
        self._lane = Lane("console", threads=1, max_waiting=50)
        self._parts = {
            model: (History(model.settings), VersionCache(model, service.recorder))
            for model in service.models.values()
        }

    def add_routes(self, app: FastAPI) -> None:
        for (method, path), screen in _SCREENS.items():
            app.add_route(path, self._route(screen), [method], include_in_schema=False)
        app.add_route(LOGIN, self._login, ["GET", "POST"], include_in_schema=False)
        app.add_route("/console/logout", self._logout, ["POST"], include_in_schema=False)
        app.add_route("/console/style.css", _style, include_in_schema=False)

        @app.get("/docs", include_in_schema=False)
        def reference() -> Response:
            return _html(Page("reference", {"routes": list(routes_of(app.openapi()))}), None)

        missing: dict[int | str, Any] = {
            404: {"model": bodies.Refusal, "description": "Not in the log."}
        }

        @app.get("/searches/{search_id:path}", responses=missing)
        async def past_search(search_id: str, model: str | None = None) -> bodies.PastSearch:
            """What a past search showed, and why, as of its time."""
            visit = self._visit({"model": model or ""})
            try:
                return await self._run(partial(searches.past_search, visit, search_id))
            except searches.NotFoundError as error:
                raise HTTPException(404, str(error)) from None

    def close(self) -> None:
        self._lane.close()
        for history, _ in self._parts.values():
            history.close()

    def _route(self, screen: Screen) -> Callable[[Request], Awaitable[Response]]:
        async def route(request: Request) -> Response:
            given = dict(request.query_params) | await _form(request)
            visit = self._visit({"model": ""})
            try:
                visit = self._visit(given)
                return await self._run(partial(self._respond, screen, visit, request))
            except (ClickrankError, UnavailableError, OSError) as error:
                status = 503 if isinstance(error, UnavailableError | OSError) else 422
                status = 404 if isinstance(error, searches.NotFoundError) else status
                return self._page(Page("error", {"error": str(error)}, status), visit, request)

        return route

    def _respond(self, screen: Screen, visit: Visit, request: Request) -> Response:
        if problem := self._service.buckets.problem:
            visit.notices.append(problem)
        else:  # the last page may have come from another replica
            visit.registry.pull().findings.pull()
        found = screen(visit)
        if isinstance(found, Redirect):
            return RedirectResponse(found.url, 303)
        if isinstance(found, str):
            return HTMLResponse(found, headers=_HEADERS)
        return self._page(found, visit, request)

    def _page(self, page: Page, visit: Visit, request: Request) -> Response:
        shared = {
            "here": f"{request.url.path}?{request.url.query}",
            "has_login": bool(self._access.admin_token),
        }
        return _html(page._replace(values=shared | page.values), visit)

    def _visit(self, given: dict[str, str]) -> Visit:
        model = self._service.named(given.get("model") or None)
        return Visit(self._service, model, *self._parts[model], given)

    async def _run(self, work: Callable[[], T]) -> T:
        def behind_requests() -> T:
            with patiently():
                try:
                    return work()
                except FileNotFoundError:  # the monitor has just merged a day's parts
                    return work()

        return await self._lane.submit(behind_requests)

    async def _login(self, request: Request) -> Response:
        given = dict(request.query_params) | await _form(request)
        back = given.get("next", "")
        back = back if back.startswith(("/console/", "/?")) else "/"
        is_posted = request.method == "POST"
        if self._access.admin_token and not (
            is_posted and self._access.is_admin(given.get("token", "").strip())
        ):
            return _html(
                Page("login", {"back": back, "is_wrong": is_posted}, 401 if is_posted else 200),
                None,
            )
        response = RedirectResponse(back, 303)
        cookie = self._access.new_cookie()
        is_secure = request.url.scheme == "https"
        # Lax, so that a link from a chat opens. No other site's form gets it.
        response.set_cookie(
            COOKIE, cookie, LOGIN_SECONDS, secure=is_secure, httponly=True, samesite="lax"
        )
        return response

    async def _logout(self, request: Request) -> Response:
        await self._run(partial(self._access.log_out, request))
        response = RedirectResponse(LOGIN, 303)
        response.delete_cookie(COOKIE)
        return response


async def _form(request: Request) -> dict[str, str]:
    body = await request.body() if request.method == "POST" else b""
    return dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))


async def _style(_: Request) -> Response:
    css = _templates().get_template("style.css").render()
    return Response(css, media_type="text/css", headers={"Cache-Control": "max-age=600"})


def _html(page: Page, visit: Visit | None) -> Response:
    template = _templates().get_template(f"{page.template}.html")
    text = template.render(page.values, visit=visit, screen=page.template)
    return HTMLResponse(text.encode(errors="replace"), page.status, _HEADERS)


def _moment(moment: float | str | datetime) -> str:
    moment = datetime.fromtimestamp(moment, UTC) if isinstance(moment, float) else moment
    return str(moment)[:16].replace("T", " ")


def _figure(number: float) -> str:
    return f"{number:,.0f}" if number == round(number) or number >= 1_000 else f"{number:.3g}"


def _with_code(text: str) -> Markup:
    """What stands between backticks is set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


@cache
def _templates() -> jinja2.Environment:
    """The style sheet starts with the report's, so that both look alike."""
    loaders = [
        jinja2.PackageLoader("clickrank.service.console"),
        jinja2.PackageLoader("clickrank.reporting", ""),
    ]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        n="{:,}".format,
        figure=_figure,
        share="{:.1%}".format,
        lift="{:+.1%}".format,
        metric=metric_name,
        in_words=in_words,
        moment=_moment,
        with_code=_with_code,
        fields=lambda query: {canonical(name): value for name, value in flatten(query).items()},
    )
    return environment


class Field(NamedTuple):
    name: str
    type: str
    is_required: bool
    description: str


class Route(NamedTuple):
    method: str
    path: str
    description: str
    sections: dict[str, list[Field]]
    refusals: dict[str, str]


def routes_of(api: Schema) -> Iterator[Route]:
    for path, methods in api["paths"].items():
        for method, own in methods.items():
            parameters = [
                Field(p["name"], _type(p["schema"]), p["required"], f"In the {p['in']}.")
                for p in own.get("parameters", ())
            ]
            sections = {
                "Parameters": parameters,
                "Body": list(_fields(api, _body(own.get("requestBody", {})))),
                "Answer": list(_fields(api, _body(own["responses"].get("200", {})))),
            }
            refusals = {
                code: r["description"] for code, r in own["responses"].items() if code >= "4"
            }
            yield Route(method.upper(), path, own.get("description", ""), sections, refusals)


def _body(described: Schema) -> Schema:
    return described.get("content", {}).get("application/json", {}).get("schema", {})


def _fields(api: Schema, schema: Schema, prefix: str = "") -> Iterator[Field]:
    """Those of the objects in a list follow the list."""
    if "$ref" in schema:
        schema = api["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    for other in schema.get("anyOf", ()):
        yield from _fields(api, other, prefix)
    for name, own in schema.get("properties", {}).items():
        is_required = name in schema.get("required", ())
        yield Field(prefix + name, _type(own), is_required, own.get("description", ""))
        yield from _fields(api, own.get("items", {}), f"{prefix}{name}[].")


def _type(schema: Schema) -> str:
    if "anyOf" in schema:
        return " or ".join(map(_type, schema["anyOf"]))
    if "enum" in schema:
        return " or ".join(f'"{value}"' for value in schema["enum"])
    kind: str = schema.get("type", "object" if "$ref" in schema else "any")
    return {"array": "list", "string": "text"}.get(kind, kind)

"""The routes that steer: rules, versions and experiments."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, FastAPI, Header, HTTPException, Response

from clickrank.experiments.design import start_experiment, start_holdback, stop_experiment
from clickrank.gate.promotions import steer
from clickrank.model.history import ADMIN_ROUTE, OVER_HTTP, Author
from clickrank.service import bodies
from clickrank.service.http.refusals import REFUSALS, STRICT, require_json
from clickrank.service.service import Service
from clickrank.util.errors import ClickrankError, ConflictError

_CONFLICT: dict[int | str, dict[str, Any]] = {
    409: {"model": bodies.Refusal, "description": "Somebody else has changed that meanwhile."}
}
_CONFLICTS = _CONFLICT | {
    412: {"model": bodies.Refusal, "description": "The rules have changed since `If-Match`."}
}


def add_admin_routes(app: FastAPI, service: Service) -> None:
    router = APIRouter(responses=REFUSALS, dependencies=STRICT)

    @router.get("/rules")
    def rules(
        response: Response, model: str | None = None, revision: int | None = None
    ) -> bodies.Rules:
        """The stored rules, or an earlier revision of them."""
        history = service.named(model).rule_history
        found = history.current() if revision is None else history.revision(revision)
        response.headers["ETag"] = f'"{found.number}"'
        return bodies.Rules(**found.as_json())

    @router.put("/rules", responses=_CONFLICTS)
    def save_rules(
        body: Annotated[bodies.NewRules | list[Any], Body()],
        response: Response,
        model: str | None = None,
        dry_run: bool = False,
        if_match: Annotated[str | None, Header(pattern=r'^(W/)?"?\d{1,9}"?$')] = None,
    ) -> bodies.SavedRules:
        """Replaces the stored rules, or with `dry_run` only checks them."""
        raw, base = (body, None) if isinstance(body, list) else (body.rules, body.revision)
        by, note = (None, None) if isinstance(body, list) else (body.by, body.note)
        require_json(raw)
        if if_match:
            base = int(if_match.strip('W/"'))
        try:
            saved = service.named(model).save_rules(raw, base, Author(OVER_HTTP, by, note), dry_run)
        except ConflictError as error:
            raise HTTPException(412 if if_match else 409, str(error)) from None
        response.headers["ETag"] = f'"{saved.revision}"'
        return saved

    def steered(name: str, label: str | None, body: bodies.Rollback) -> bodies.Steered:
        registry = service.named(name).require_registry().pull()
        notes = steer(registry, label, _author(body), body.current)
        return bodies.Steered(current=str(registry.current()), notes=notes)

    @router.post("/models/{name}/promote", responses=_CONFLICT)
    def promote(name: str, body: bodies.Promotion) -> bodies.Steered:
        """Makes a version current."""
        return steered(name, body.version, body)

    @router.post("/models/{name}/rollback", responses=_CONFLICT)
    def roll_back(name: str, body: bodies.Rollback | None = None) -> bodies.Steered:
        """Goes back to the version that was current before."""
        return steered(name, None, body or bodies.Rollback.model_validate({}))

    @router.post("/experiments", responses=_CONFLICT)
    def start(body: bodies.NewExperiment, model: str | None = None) -> bodies.ExperimentRun:
        """Starts an experiment: interleaved, an A/B test, or a holdback."""
        registry = service.named(model).require_registry()
        if not service.settings.log:
            raise ClickrankError("An experiment needs a service with --log.")
        if body.holdback and not body.arms and not body.split:
            experiment = start_holdback(registry, body.holdback, _author(body), body.metric)
        elif body.arms and not body.holdback:
            experiment = start_experiment(
                registry, *body.arms, _author(body), body.split, body.metric
            )
        else:
            raise ClickrankError("Give two `arms`, perhaps with a `split`, or else a `holdback`.")
        return bodies.ExperimentRun(**experiment.model_dump())

    @router.delete("/experiments/{id}", responses=_CONFLICT)
    def stop(
        id: str, model: str | None = None, by: str | None = None, note: str | None = None
    ) -> bodies.ExperimentRun:
        """Stops that experiment. Its report stays."""
        registry = service.named(model).require_registry()
        experiment = stop_experiment(registry, Author(ADMIN_ROUTE, by, note), id)
        return bodies.ExperimentRun(**experiment.model_dump())

    app.include_router(router)


def _author(body: bodies.Steering) -> Author:
    return Author(ADMIN_ROUTE, body.by, body.note)

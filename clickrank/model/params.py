"""XGBoost's parameters: our defaults, what a config may change, and whether its device is there."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
import xgboost
from pydantic import TypeAdapter, ValidationError

from clickrank.config import Config
from clickrank.features.block import Layout
from clickrank.util.errors import ClickrankError
from clickrank.util.workers import Threads, Workers
from encoders.numeric.relative import MEASURES

DEFAULT_PARAMS = {
    "objective": "rank:ndcg",
    "eval_metric": "ndcg@1000000",  # the whole list, which is less noisy; plain "ndcg" stops at 32
    "tree_method": "hist",
    "eta": 0.05,
    "max_depth": 4,
    "min_child_weight": 5,
    "colsample_bytree": 0.7,
    "base_score": 0,
    "max_bin": 256,
    "seed": 0,
}
_ALIASES = {"learning_rate": "eta", "random_state": "seed"}
_UNSUPPORTED = {
    "lambdarank_unbiased": "it reads positions from the order of rows, which clickrank shuffles. "
    "Set columns.position instead",
    "updater": "the trees must come from the hist method",
    "process_type": "each run grows new trees",
    "num_class": "a ranker has one score per row",
}
_RELATIVE = ("", *(f"_{measure}_in_query" for measure in MEASURES))
_GPU = re.compile(r"(?:cuda|gpu)(:\d+)?")


def with_defaults(params: Mapping[str, Any]) -> dict[str, Any]:
    return DEFAULT_PARAMS | {_ALIASES.get(name, name): value for name, value in params.items()}


def check_params(params: Mapping[str, Any]) -> None:
    """Tries them on two rows. XGBoost only warns of a misspelt name; here that is an error."""
    for name, allowed in (("booster", ["gbtree"]), ("tree_method", ["hist", "auto"])):
        if params.get(name, allowed[0]) not in allowed:
            raise ClickrankError(f'train.params: the {name} must be "{allowed[0]}".')
    for name in filter(params.get, _UNSUPPORTED):
        raise ClickrankError(f"train.params: {name} cannot be used: {_UNSUPPORTED[name]}.")
    params = with_constraints_by_index(params, Layout(dense=["any"], sparse=[]))
    rows = xgboost.DMatrix(np.eye(2), label=[0, 1], qid=[0, 0])
    trial = with_defaults(params) | {"verbosity": 0}
    if wants_gpu(params):  # the GPU may be on another machine
        trial["device"] = "cpu"
    with xgboost_errors_explained(), xgboost.config_context(verbosity=0):
        booster = xgboost.train(trial, rows, 1, evals=[(rows, "trial")], verbose_eval=False)
    known = {*re.findall(r'"(\w+)":"', booster.save_config()), *xgboost.get_config(), "eval_metric"}
    for name in sorted(set(params) - known):
        raise ClickrankError(f"train.params: XGBoost has no parameter {name!r}.")


def constrained_names(params: Mapping[str, Any]) -> list[str]:
    groups = params.get("interaction_constraints", [])
    return [*params.get("monotone_constraints", {}), *(name for group in groups for name in group)]


def with_constraints_by_index(params: Mapping[str, Any], layout: Layout) -> dict[str, Any]:
    """Users name features, and XGBoost numbers them. A name also covers its `relative` features."""
    try:
        monotone = TypeAdapter(dict[str, Literal[-1, 0, 1]]).validate_python(
            params.get("monotone_constraints", {})
        )
        groups = TypeAdapter(list[list[str]]).validate_python(
            params.get("interaction_constraints", [])
        )
    except ValidationError:
        raise ClickrankError(
            "train.params: give constraints by feature name, since their order is not fixed: "
            'monotone_constraints = { price = -1 }, interaction_constraints = [["price", "size"]].'
        ) from None
    for name in set(monotone) & set(layout.sparse):
        raise ClickrankError(f"train.params: {name!r} is sparse, so it cannot be monotone.")
    converted = {name: value for name, value in params.items() if not name.endswith("_constraints")}
    if monotone:
        signs = {
            name + suffix: sign for suffix in _RELATIVE[::-1] for name, sign in monotone.items()
        }
        converted["monotone_constraints"] = tuple(signs.get(name, 0) for name in layout.names)
    index = {name: number for number, name in enumerate(layout.names)}
    groups = [[name + suffix for name in group for suffix in _RELATIVE] for group in groups]
    numbered = [[index[name] for name in group if name in index] for group in groups]
    if numbered := list(filter(None, numbered)):
        converted["interaction_constraints"] = str(numbered)
    return converted


@contextmanager
def xgboost_errors_explained() -> Iterator[None]:
    try:
        yield
    except xgboost.core.XGBoostError as error:
        reason = re.sub(r"^\[.*?\] \S+ ", "", str(error).split("Stack trace")[0].strip())
        raise ClickrankError(f"XGBoost refused: {reason[:400]}\nCheck train.params.") from None


def wants_gpu(params: Mapping[str, Any]) -> bool:
    return bool(_GPU.fullmatch(str(params.get("device"))))


def check_gpu_settings(config: Config) -> None:
    """Refuses what no machine could run."""
    if not wants_gpu(config.train.params):
        return
    device = config.train.params["device"]
    is_cluster = config.cluster.scheduler or config.cluster.workers
    if is_cluster and ":" in device:
        raise ClickrankError(
            f'train.params: with [cluster], write device = "cuda" and not "{device}". '
            "Choose each worker's GPU with CUDA_VISIBLE_DEVICES."
        )
    if config.train.external_memory and not is_cluster:  # a cluster ignores it
        raise ClickrankError(
            f'train.external_memory cannot be used with device = "{device}": XGBoost cannot train '
            "on a GPU from pages that the CPU wrote. Remove one of the two."
        )


def require_gpu(params: Mapping[str, Any], workers: Workers | None = None) -> None:
    """Asks one of the workers, or this machine. XGBoost would only warn, and use the CPU."""
    if not wants_gpu(params):
        return
    device = params["device"]
    (problem,) = (workers or Threads()).map(_problem_with, [device])
    if problem:
        raise ClickrankError(
            f'train.params: device = "{device}" cannot be used, because {problem}. '
            "Remove `device` to train on the CPU."
        )


def _problem_with(device: str) -> str | None:
    if not xgboost.build_info().get("USE_CUDA"):
        return "this XGBoost was built without CUDA"
    params = {"device": device, "verbosity": 0, "fail_on_invalid_gpu_id": True}
    try:
        with xgboost.config_context(verbosity=0):
            booster = xgboost.train(params, xgboost.DMatrix(np.eye(2), label=[0, 1]), 1)
    except xgboost.core.XGBoostError as error:
        return f"a trial on it failed ({str(error).splitlines()[0][:300]})"
    if json.loads(booster.save_config())["learner"]["generic_param"]["device"] == "cpu":
        return "XGBoost finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES"
    return None

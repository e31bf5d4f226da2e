"""Left alone, nearly every request would name no object, or a version that has passed."""

import random
from pathlib import Path

import requests
import schemathesis

API, chance = "http://127.0.0.1:8080/v1/", random.Random(1).random


@schemathesis.hook
def before_call(context, case, kwargs):
    if case.meta.generation.mode.is_positive and chance() < 0.8:
        case.query.pop("revision", None)
        case.headers.pop("If-Match", None)
        if "name" in case.path_parameters and chance() < 0.8:
            names = list(requests.get(API + case.path.split("/")[2]).json())
            case.path_parameters["name"] = names[int(chance() * len(names))]
        if "address" in case.path_parameters:
            case.path_parameters["address"] = "100.64.0.1"


@schemathesis.hook
def after_call(context, case, response):
    if response.status_code == 200 and (case.method == "DELETE" or case.path == "/v1/config"):
        requests.put(API + "config", Path("start.toml").read_text()).raise_for_status()

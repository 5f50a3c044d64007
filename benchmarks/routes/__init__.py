"""Every module here lists its `ROUTES`, and is found by being here. Import heavy libraries inside contenders only."""

import pkgutil
from importlib import import_module

from benchmarks.route import Route


def all_routes() -> dict[str, Route]:
    modules = [import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    return {route.name: route for module in modules for route in module.ROUTES}

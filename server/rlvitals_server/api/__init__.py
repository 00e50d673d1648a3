"""The routes under `/api/v1`. Each module that has a `router` is served."""

import importlib
import pkgutil

from fastapi import APIRouter


def routers() -> list[APIRouter]:
    names = sorted(found.name for found in pkgutil.iter_modules(__path__))
    modules = [importlib.import_module(f"{__name__}.{name}") for name in names]
    return [module.router for module in modules if hasattr(module, "router")]

"""Imports the packages that only an optional extra installs."""

from __future__ import annotations

import importlib
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        message = f"{module.partition('.')[0]} is not installed (pip install 'fanin[{extra}]')"
        raise ModuleNotFoundError(message, name=module) from error

"""Makes the layers of a PyG model fast, in place, and makes them plain again."""

import warnings
from collections.abc import Iterator
from types import MethodType
from typing import Any, TypeVar

from torch.nn import Module
from torch.nn.utils.parametrize import is_parametrized
from torch_geometric.nn import MessagePassing

from fanin.nn.stock import DEFINITIONS, PYG_RELEASE, TESTED_RELEASES
from fanin.nn.traced import STEP_FORMS, Traced, traced_class

Model = TypeVar("Model", bound=Module)

# TorchScript's own error would be about a type annotation.
for _definition in DEFINITIONS.values():
    _definition.__prepare_scriptable__ = Traced.__prepare_scriptable__


def accelerate(model: Model) -> Model:
    """Fuse the message passing of every PyG layer in `model`, in place, and return `model`.

    Parameters, buffers and hooks are untouched, and results stay the same up to rounding. Each layer also
    takes a `Graph` from now on. What cannot be fused runs as before: `explain` says what and why.
    """
    layers = list(_layers(model, "accelerate"))
    if layers and PYG_RELEASE not in TESTED_RELEASES:
        tested = " and ".join(TESTED_RELEASES)
        warnings.warn(
            f"Fanin is tested with PyG {tested}, so with {PYG_RELEASE} no layer is fused", stacklevel=2
        )
    for layer in layers:
        cls: Any = type(layer)
        # Torch keeps a parametrization in a class of its own, which it expects to find again.
        if not issubclass(cls, (Traced, *DEFINITIONS.values())) and not is_parametrized(layer):
            _change_class(layer, DEFINITIONS.get(cls) or traced_class(cls))
    return model


def restore(model: Model) -> Model:
    """Undo `accelerate`, in place, and return `model`. The layers of `fanin.nn` become PyG's too."""
    stock = {definition: cls for cls, definition in DEFINITIONS.items()}
    for layer in _layers(model, "restore"):
        cls = type(layer)
        _change_class(layer, vars(cls).get("_plain_class") or stock.get(cls, cls))
    return model


def _layers(model: Module, caller: str) -> Iterator[MessagePassing]:
    if not isinstance(model, Module):
        raise TypeError(f"{caller} takes a torch.nn.Module, not {type(model).__name__}")
    return (module for module in model.modules() if isinstance(module, MessagePassing))


def _change_class(layer: MessagePassing, cls: type[MessagePassing]) -> None:
    # An explainer leaves one of the class's forms of `propagate` bound to the layer.
    for step, forms in STEP_FORMS.items():
        bound = getattr(vars(layer).get(step), "__func__", None)
        for form in forms:
            if bound is not None and bound is getattr(type(layer), form, None):
                vars(layer)[step] = MethodType(getattr(cls, form, None) or getattr(cls, step), layer)
                break
    layer.__class__ = cls

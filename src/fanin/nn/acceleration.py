"""Makes the layers of a PyG model fast, in place, and makes them plain again."""

from typing import TypeVar

from torch.nn import Module

from fanin.nn.stock import DEFINITIONS

Model = TypeVar("Model", bound=Module)


def accelerate(model: Model) -> Model:
    """Fuse the message passing of every PyG layer in `model`, in place. Parameters and results stay the same."""
    for module in model.modules():
        module.__class__ = DEFINITIONS.get(type(module), type(module))
    return model


def restore(model: Model) -> Model:
    """Undo `accelerate`, in place."""
    stock = {definition: cls for cls, definition in DEFINITIONS.items()}
    for module in model.modules():
        module.__class__ = stock.get(type(module), type(module))
    return model

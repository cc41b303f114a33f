"""Gives weights to a model that may be larger than the machine's memory."""

from __future__ import annotations

from typing import TypeVar

from torch import nn

from fanin.graph import mapped

Model = TypeVar("Model", bound=nn.Module)


def allocate(model: Model, directory: mapped.Directory = None) -> Model:
    """Gives a model that was built on the meta device its initial weights, in place, and returns it.

    They lie in host memory, or in unnamed files in `directory`, of which the operating system keeps in memory
    as much as it has room for. The files last as long as the model. A seed gives the same weights either way.
    """
    if directory is not None:
        mapped.check_room(directory, sum(parameter.nbytes for parameter in model.parameters()))
    state = {
        name: mapped.empty(tuple(each.shape), each.dtype, directory)
        for name, each in model.state_dict().items()
    }
    model.load_state_dict(state, assign=True)
    for layer in model.get_submodule("convs").children():
        layer.reset_parameters()  # type: ignore[operator]
    return model

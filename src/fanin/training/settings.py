"""What a training run can be told, with the defaults."""

from dataclasses import dataclass

MODELS = ("gcn", "sage", "gat")


@dataclass(frozen=True)
class Settings:
    """The defaults were chosen by validation accuracy on Cora, Citeseer and PubMed."""

    model: str = "gcn"
    layers: int = 2
    hidden: int = 64
    epochs: int = 200
    seed: int = 0
    device: str = "auto"
    fanout: tuple[int, ...] | None = None
    """To train on minibatches: the neighbours drawn at each hop from the batch's nodes, or -1 for all."""
    batch_size: int = 1024
    learning_rate: float = 0.01
    dropout: float = 0.7
    weight_penalty: float = 0.5
    """Weight decay times the number of training examples: the more labels, the weaker the decay."""

    def __post_init__(self) -> None:
        if self.model not in MODELS:
            raise ValueError(f"model must be one of {', '.join(MODELS)}, got {self.model!r}")
        for name in ("layers", "hidden", "epochs", "batch_size"):
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1, got {getattr(self, name)}")
        if self.fanout is not None and len(self.fanout) != self.layers:
            raise ValueError(
                f"fanout needs a number for each of {self.layers} layers, got {len(self.fanout)}"
            )
        if wrong := [count for count in self.fanout or () if count < 1 and count != -1]:
            raise ValueError(f"a fanout must be at least 1, or -1 for all neighbours, got {wrong[0]}")
        if not 0 <= self.seed < 2**32:
            raise ValueError(f"seed must be between 0 and {2**32 - 1}, got {self.seed}")

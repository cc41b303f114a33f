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
    learning_rate: float = 0.01
    dropout: float = 0.7
    weight_penalty: float = 0.5
    """Weight decay times the number of training examples: the more labels, the weaker the decay."""

    def __post_init__(self) -> None:
        if self.model not in MODELS:
            raise ValueError(f"model must be one of {', '.join(MODELS)}, got {self.model!r}")
        for name in ("layers", "hidden", "epochs"):
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1, got {getattr(self, name)}")
        if not 0 <= self.seed < 2**32:
            raise ValueError(f"seed must be between 0 and {2**32 - 1}, got {self.seed}")

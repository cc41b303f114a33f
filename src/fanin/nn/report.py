"""What `explain` found, as data and as text."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Status = Literal["fused", "partly fused", "not fused", "not called"]


@dataclass
class Note:
    """Work that stayed in torch. `edge_values` counts the numbers that it stored on edges, where known."""

    reason: str
    file: str
    line: int
    source: str
    edge_values: int = 0


@dataclass
class LayerReport:
    """One module, summed over its calls. Bytes are those of the forward pass."""

    name: str
    type: str
    calls: int = 0
    edges: int = 0
    fused: list[str] = field(default_factory=list)
    unfused: list[Note] = field(default_factory=list)
    # What `Graph.optimize` chose for the graphs that it ran on.
    storage: list[str] = field(default_factory=list)
    bytes_moved: int = 0
    plain_bytes_moved: int = 0
    edge_bytes: int = 0
    plain_edge_bytes: int = 0
    # The figures are those of fusing it, but on so few edges the layer runs in PyG, which is quicker there.
    is_small: bool = False

    @property
    def status(self) -> Status:
        if not self.calls:
            return "not called"
        if not self.fused:
            return "not fused"
        return "partly fused" if self.unfused else "fused"

    @property
    def memory_saved(self) -> int:
        return max(self.plain_edge_bytes - self.edge_bytes, 0)


@dataclass
class Report:
    """Print it, read its `layers`, or take `as_dict()` for JSON."""

    layers: list[LayerReport]

    @property
    def bytes_moved(self) -> int:
        return sum(layer.bytes_moved for layer in self.layers)

    @property
    def memory_saved(self) -> int:
        return sum(layer.memory_saved for layer in self.layers)

    def as_dict(self) -> dict[str, Any]:
        layers = [
            {**asdict(layer), "status": layer.status, "memory_saved": layer.memory_saved}
            for layer in self.layers
        ]
        return {"layers": layers, "bytes_moved": self.bytes_moved, "memory_saved": self.memory_saved}

    def __repr__(self) -> str:
        return describe(self.as_dict())


def describe(report: dict[str, Any]) -> str:
    """The text of a `Report.as_dict()`."""
    layers = report["layers"]
    if not layers:
        return "The model has no message-passing layer and ran no vertex program."
    counts = ", ".join(f"{n} {status}" for status, n in Counter(layer["status"] for layer in layers).items())
    total = f"Layers: {counts}. Memory saved: at least {_size(report['memory_saved'])}."
    return "\n".join([*(line for layer in layers for line in _layer_lines(layer)), total])


def _layer_lines(layer: dict[str, Any]) -> list[str]:
    title = f"{layer['name']} ({layer['type']})" if layer["name"] else layer["type"]
    lines = [f"{title}: {layer['status']}" + (f", {layer['calls']} calls" if layer["calls"] > 1 else "")]
    lines += [f"  fused      {summary}" for summary in layer["fused"]]
    lines += [f"  graph      {summary}" for summary in layer["storage"]]
    for note in layer["unfused"]:
        stored = f", on {note['edge_values']:,} edge values" if note["edge_values"] else ""
        lines += [f"  not fused  {note['reason']}{stored}", f"             {note['file']}:{note['line']}"]
        lines += [f"               {note['source']}"] if note["source"] else []
    if layer["fused"]:
        moved, plain = _size(layer["bytes_moved"]), _size(layer["plain_bytes_moved"])
        lines.append(f"  moved      {moved} over {layer['edges']:,} edges (gather and scatter: {plain})")
        saved, kept = _size(layer["memory_saved"]), _size(layer["edge_bytes"])
        lines.append(f"  saved      {saved} of edge tensors ({kept} are still stored)")
    if layer["fused"] and layer["is_small"]:
        lines.append(
            "  note       this holds for larger graphs: on so few edges, running it unfused is quicker"
        )
    return lines


def _size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5 or unit == "GB":
            break
        count /= 1000
    return f"{count:.3g} {unit}" if count < 999.5 else f"{count:,.0f} {unit}"

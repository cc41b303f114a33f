"""The result of `fanin train`: what `--json` prints, and the same in words."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from fanin.cli import gist
from fanin.training.metric_names import METRIC_NAMES, metric_text
from fanin.training.settings import Settings

if TYPE_CHECKING:
    from fanin.training.loop import Run
    from fanin.training.problem import Problem


def result_of(problem: Problem, settings: Settings, finished: Run) -> dict[str, Any]:
    from fanin.training.defaults import memory_needed
    from fanin.training.devices import find_device

    scores = {"test": finished.test, "validation": finished.best.validation}
    embedded = len(problem.features.embedded)
    return {
        "task": problem.task,
        "metric": next(iter(finished.test.metrics)),
        **{
            f"{split}_{name}": value
            for split, score in scores.items()
            for name, value in (score.metrics | {"loss": score.loss}).items()
        },
        "best_epoch": finished.best.number,
        "epochs_run": finished.history[-1].number,
        "seconds": finished.seconds,
        "device": str(find_device(settings.device)),
        "mode": "sampled" if settings.sampler else "batches" if problem.level == "graph" else "full-graph",
        "memory_needed": memory_needed(problem, settings),
        "storage": finished.storage,
        "graphs": problem.graphs,
        "nodes": problem.nodes,
        "edges": problem.edges,
        "features": problem.features.width - embedded,
        "embedded": embedded,
        "classes": len(problem.names) if problem.kind == "classes" else None,
        "outputs": len(problem.names),
        "splits": problem.splits,
        "drawn_splits": problem.drawn_splits,
        "unlabelled": problem.source.get("unlabelled", False),
        "detected": problem.source.get("detected", {}),
        "directed": problem.directed,
        "weighted": problem.weight_scale is not None and settings.model == "gcn",
        "settings": asdict(settings),
        **gist.report(settings, finished),
    }


def describe(result: dict[str, Any]) -> str:
    """Other ways to train add lines under "notes"."""
    settings, last = result["settings"], result["epochs_run"]
    direction = "directed" if result["directed"] else "counting both directions"
    graph = f"{result['nodes']:,} nodes, {result['edges']:,} edges ({direction}), {_features(result)}"
    stopped = f", stopped at {last}" if last < settings["epochs"] else ""
    resumed = f", resumed after {result['resumed_after']}" if result["resumed_after"] else ""
    kept = f"kept epoch {result['best_epoch']} of {settings['epochs']}{stopped}{resumed}"
    lines = {
        "Read": _read(result["detected"]),
        "Graph": (f"{result['graphs']:,} graphs, " if result["graphs"] > 1 else "") + graph,
        "Storage": result["storage"],
        "Task": result["task"] + (", since the data has no labels" if result["unlabelled"] else ""),
        "Labels": _labels(result),
        "Model": f"{settings['model']}, depth {settings['layers']}, width {settings['hidden']}"
        + (", with edge weights" if result["weighted"] else ""),
        "Steps": _steps(result),
        **result.get("notes", {}),
        "Training": f"{result['seconds']:.1f} s on {result['device']}, {kept}",
        "Saved in": result["run"],
        "Validation": _scores(result, "validation"),
        "Test": _scores(result, "test"),
    }
    return "\n".join(f"{name:<12}{text}" for name, text in lines.items() if text)


def _read(detected: dict[str, str]) -> str:
    """What was taken for what, so that a wrong guess is seen."""
    roles = ("graph", "features", "labels", "left out", "unused columns", "unused files")
    # With vertex types, a key is such as "labels of paper".
    keys = [key for role in roles for key in detected if key.partition(" of ")[0] == role]
    return f"\n{'':<12}".join(f"{key}: {detected[key]}" for key in keys)


def _features(result: dict[str, Any]) -> str:
    given, embedded = result["features"], result["embedded"]
    parts = [f"{given:,} features"] * bool(given) + [f"{embedded:,} learned embeddings"] * bool(embedded)
    return ", ".join(parts)


def _labels(result: dict[str, Any]) -> str:
    counts = ", ".join(f"{count:,} {split}" for split, count in result["splits"].items())
    if drawn := result["drawn_splits"]:
        counts += f" ({'' if len(drawn) == 3 else ' and '.join(drawn) + ' '}drawn by the seed)"
    if result["task"] == "link prediction":
        return f"pairs, half of those held out unlinked; {counts}"
    if result["classes"]:
        return f"{result['classes']:,} classes; {counts}"
    return f"{result['outputs']:,} {'output' if result['outputs'] == 1 else 'outputs'}; {counts}"


def _steps(result: dict[str, Any]) -> str:
    settings, needed = result["settings"], _size(result["memory_needed"])
    batches = f"batches of {settings['batch_size']:,}"
    if result["task"].startswith("graph"):
        return f"{batches} graphs"
    if result["mode"] == "full-graph":
        return f"the whole graph, in about {needed}"
    if settings["fanout"]:
        kind = "fan-out " + ",".join("all" if count == -1 else str(count) for count in settings["fanout"])
    elif settings["clusters"]:
        kind = f"from {settings['clusters']:,} METIS clusters"
    else:
        kind = f"LADIES with {settings['ladies']:,} vertices a hop"
    return f"sampled {batches}, {kind}; the whole graph would need about {needed}"


def _size(count: int) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{max(count >> 20, 1)} MiB"


def _scores(result: dict[str, Any], split: str) -> str:
    keys = sorted(
        (key for key in METRIC_NAMES if f"{split}_{key}" in result), key=lambda key: key != result["metric"]
    )
    return ", ".join(metric_text(key, result[f"{split}_{key}"]) for key in keys)

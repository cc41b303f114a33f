"""Generated programs on graphs of many shapes, and their comparison with the reference."""

from __future__ import annotations

import math
from collections.abc import Sequence
from random import Random

import torch
from torch import Tensor

from tests.backends.programs import NARROW, WIDE, Case, case_on, random_case
from tests.reference import PlainVertex, derivatives, random_edges

SMALL = ((), (1,), (1,), (3,), (3,), (7,), (7,), (2,), (4,), (2, 1), (3, 1), (7, 1), (2, 7), (47,))
# As a share of a result's largest value.
TOLERANCES = {torch.float64: 1e-8, torch.float32: 1e-3, torch.float16: 0.02, torch.bfloat16: 0.1}


def edges_among(random: Random, sizes: tuple[int, int], count: int) -> Tensor:
    if not count:
        return random_edges(1, 1, 0)
    edges = random_edges(*sizes, count, random.randrange(1 << 30))
    match random.choice(["even", "skewed", "star", "groups", "groups", "regular"]):
        case "skewed":
            for side, size in enumerate(sizes):
                edges[side] = (edges[side].double() / size) ** random.choice([1, 2, 6]) * size
        case "star":
            for side in random.choice([[0], [1], [0, 1]]):
                edges[side, : int(count * random.random())] = random.choice([0, sizes[side] - 1])
        case "groups":
            size = random.choice([4, 8, 16])
            edges[0] = (edges[1] // size * size + edges[0] % size) % sizes[0]
        case "regular":
            edges[1] = torch.arange(count) % sizes[1]
    return edges


def generated(random: Random, most_values: int) -> Case:
    """A program whose first value on edges has at most about so many numbers in all."""
    if random.random() < 0.2:
        return random_case(random, ("plain",) * 8 + ("no edges", "no vertices"), most_steps=6)
    shape = random.choice(random.choices([SMALL, NARROW, WIDE], [12, 7, 1])[0])
    limit = max(most_values // max(math.prod(shape), 4), 16)
    rows = random.randint(1, 12) + round(min(limit, 3000) ** random.uniform(0.3, 1))
    sizes = (rows, rows) if random.random() < 0.7 else (random.randint(1, 2 * rows), rows)
    count = min(math.ceil(rows * random.choice([0.3, 1, 2, 3, 5, 9, 20])), limit)
    return case_on(random, edges_among(random, sizes, count), sizes, shape, most_steps=6)


def inputs_of(case: Case, random: Random, dtype: torch.dtype) -> list[Tensor]:
    generator = torch.Generator().manual_seed(random.randrange(1 << 30))
    return [torch.randn(shape, generator=generator, dtype=torch.float64).to(dtype) for shape in case.shapes]


def reference(case: Case, edges: Tensor, inputs: Sequence[Tensor], order: int = 1) -> list[Tensor]:
    exact = [tensor.detach().double().requires_grad_() for tensor in inputs]
    results = derivatives(case.function()(PlainVertex(edges, case.sizes[1]), *exact), exact, order)
    return [result.detach() for result in results]


def difference(found: Sequence[Tensor], expected: Sequence[Tensor], dtype: torch.dtype) -> str | None:
    for number, (got, want) in enumerate(zip(found, expected, strict=True)):
        if got.shape != want.shape:
            return f"result {number} has the shape {tuple(got.shape)}, not {tuple(want.shape)}"
        if want.numel():
            error = float((got.detach() - want).abs().max() / want.abs().max().clamp(min=1))
            if not error <= TOLERANCES[dtype]:
                return f"result {number} is off by {error:.2g} in {dtype}"
    return None


def described(case: Case) -> str:
    return f"sizes {case.sizes}, {case.edge_index.shape[1]} edges, inputs {case.shapes}\n{case.source}"

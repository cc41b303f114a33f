"""Random vertex programs, as source text, on random graphs.

Values stay near 1, and kinks are moved off 0, so that rounding alone cannot change a result much.
"""

import math
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F

from tests.reference import random_edges

HUB_DEGREE = 8300
# The kinds of graph, and how many programs the tests try on each.
KINDS = {"plain": 40, "hub": 5, "no edges": 3, "no vertices": 4}
UNARY = (
    *("-{}", "{}.tanh()", "{}.sigmoid()", "{}.sin()", "{}.cos()", "{}.erf()", "{}.atan()", "{} * 0.7"),
    *("{}.tanh().exp()", "{}.tanh().expm1()", "{}.tanh() ** 3", "{}.sin().square()", "1.3 - {}", "{} / 1.7"),
    *("({} ** 2 + 0.5).log()", "({} ** 2 + 0.5).sqrt()", "({} ** 2 + 1).rsqrt()", "{}.square().log1p()"),
    *("({} ** 2 + 0.5) ** 0.3", "1.5 ** {}.sin()", "{}.sin().tan()", "{}.sin().sinh()", "{}.sin().cosh()"),
    *("({}.sin() * 0.8).asin()", "({}.sin() * 0.8).acos()", "F.silu({})", "F.gelu({})", "F.softplus({})"),
    *("F.mish({})", "F.logsigmoid({})", "F.gelu({}, approximate='tanh')", "{}.detach()", "{}.clone()"),
    *("({} + 0.137).relu()", "F.leaky_relu({} - 0.137, 0.2)", "({} + 0.137).abs()", "F.elu({} + 0.137)"),
    *("{}.clamp(-0.613, 0.827)", "({} + 0.137).floor()", "({} + 0.137).sign()", "torch.ones_like({})"),
)
BINARY = (
    *("{0} + {1}", "{0} - {1}", "{0} * {1}") * 4,
    *("{0} / ({1} ** 2 + 1)", "torch.maximum({0}, {1} + 0.137)", "torch.minimum({0} + 0.137, {1})"),
    *("torch.where({0} > 0.137, {0}, {1})", "torch.atan2({0}, {1} ** 2 + 1)", "{0} * ({1} < 0.137)"),
    *("torch.lerp({0}, {1}, 0.3)", "({0} ** 2 + 1) ** {1}.sin()"),
)
FOLDS = (
    *(
        "{0}.sum({1}, keepdim=True) * {2}",
        "{0}.sum({1}) * {2}",
        "{0}.mean({1}, keepdim=True)",
        "{0}.amax({1})",
    ),
    *("{0}.amin({1}, keepdim=True)", "({0} + 2.137).norm(dim={1}, keepdim=True) * {2}"),
)
ALONG_AN_AXIS = ("{0}.softmax({1})", "{0}.log_softmax({1})", "F.normalize({0}.sin() + 2, dim={1})")
NARROW = ((), (1,), (2,), (3,), (5,), (8,), (16,), (17,), (33,), (2, 3), (4, 8), (3, 1), (1, 4), (2, 2, 3))
WIDE = ((64,), (100,), (4, 32), (257,), (8, 40), (3, 150), (500,), (1100,), (2, 700), (3000,))


@dataclass
class Value:
    name: str
    on_edges: bool
    shape: tuple


@dataclass
class Case:
    sizes: tuple
    edge_index: torch.Tensor = field(repr=False)
    shapes: list
    source: str

    def function(self):
        namespace = {"torch": torch, "F": F}
        exec(self.source, namespace)
        return namespace["program"]

    def inputs(self):
        generator = torch.Generator().manual_seed(0)
        return [torch.randn(shape, generator=generator).double() for shape in self.shapes]


def random_graph(random, kind):
    sources = destinations = random.randint(1, 9)
    if random.random() < 0.35:
        destinations = random.randint(1, 9)
    if kind == "no vertices":
        return random_edges(1, 1, 0), random.choice([(0, 0), (0, destinations), (sources, 0)])
    count = {"no edges": 0, "hub": HUB_DEGREE + 40}.get(kind, random.randint(1, 30))
    edge_index = random_edges(sources, destinations, count, random.randint(0, 999))
    if kind == "hub":
        for side in random.choice([[0], [1], [0, 1]]):
            edge_index[side, 20:-20] = 0
    isolated = random.choice([0, 0, 2])
    return edge_index, (sources + isolated, destinations + isolated)


class _Writer:
    def __init__(self, random, sizes, edges, shape):
        self.random, self.sizes, self.edges = random, sizes, edges
        self.mean_degree = max(edges / max(min(sizes), 1), 1) if edges > HUB_DEGREE else 2
        self.shapes, self.lines, self.values = [], [], []
        self.leaf(True, shape)

    def tensor(self, shape):
        known = [i for i, other in enumerate(self.shapes) if other == shape]
        if known and self.random.random() < 0.4:
            return f"t{self.random.choice(known)}"
        self.shapes.append(shape)
        return f"t{len(self.shapes) - 1}"

    def let(self, on_edges, shape, text):
        self.values.append(Value(f"{'e' if on_edges else 'n'}{len(self.values)}", on_edges, tuple(shape)))
        self.lines.append(f"{self.values[-1].name} = {text}")
        return self.values[-1]

    def leaf(self, on_edges, shape):
        rows = {
            "neighbors": self.sizes[0],
            "own": self.sizes[1],
            "edges": self.edges,
            "vertices": self.sizes[1],
        }
        how = self.random.choice(["neighbors", "neighbors", "own", "edges"]) if on_edges else "vertices"
        return self.let(on_edges, shape, f"v.{how}({self.tensor((rows[how], *shape))})")

    def pick(self):
        return self.values[-1] if self.random.random() < 0.7 else self.random.choice(self.values)

    def partner(self, x, shape):
        """A value of this shape that lives where `x` does."""
        fitting = [y for y in self.values if y.shape == shape and y is not x]
        if not fitting or self.random.random() < 0.35:
            return self.leaf(x.on_edges, shape)
        y = self.random.choice(fitting)
        return y if y.on_edges == x.on_edges else self.cross(y)

    def cross(self, x):
        if not x.on_edges:
            is_square = self.sizes[0] == self.sizes[1]
            how = self.random.choice(["own", "neighbors"]) if is_square else "own"
            return self.let(True, x.shape, f"v.{how}({x.name})")
        how = self.random.choice(["sum", "sum", "sum", "mean", "mean", "max", "max", "min", "var", "std"])
        text = f"v.{how}({x.name})"
        if how == "std":
            # It is steep where messages nearly agree, so each edge's is moved by an amount of its own.
            steps = f"torch.arange({self.edges}).to({x.name}).view(-1{', 1' * len(x.shape)}) % 31"
            text = f"v.std({x.name}.tanh() * 0.4 + {steps}) * 0.1"
        return self.let(False, x.shape, f"{text} / {self.mean_degree:.0f}" if how == "sum" else text)

    def unary(self, x):
        self.let(x.on_edges, x.shape, self.random.choice(UNARY).format(x.name))

    def binary(self, x):
        shape = x.shape
        if self.random.random() < 0.4:
            shape = tuple(self.random.choice([1, size if size > 1 else 3]) for size in shape)
        if self.random.random() < 0.25:
            other = self.tensor(shape[self.random.randint(0, len(shape)) :])
            shape = (1,) * len(shape) + self.shapes[int(other[1:])]
        else:
            other = self.partner(x, shape).name
        names = self.random.choice([(x.name, other), (other, x.name)])
        shape = torch.broadcast_shapes(x.shape, shape[len(shape) - len(x.shape) :])
        self.let(x.on_edges, shape, self.random.choice(BINARY).format(*names))

    def softmax(self, x):
        x = x if x.on_edges else self.cross(x)
        self.let(True, x.shape, f"v.softmax({x.name})")

    def linear(self, x):
        if x.shape:
            width = self.random.choice([1, 2, 7, 16, 40, x.shape[-1] if x.shape[-1] < 200 else 3])
            weight = f"{self.tensor((width, x.shape[-1]))} * {x.shape[-1] ** -0.5:.3f}"
            bias = self.tensor((width,)) if self.random.random() < 0.5 else None
            self.let(x.on_edges, (*x.shape[:-1], width), f"F.linear({x.name}, {weight}, {bias})")

    def along_an_axis(self, x):
        if not x.shape:
            self.let(x.on_edges, (1,), f"{x.name}.unsqueeze(-1)")
            return
        axis = self.random.randrange(len(x.shape))
        size, dim = x.shape[axis], self.random.choice([axis + 1, axis - len(x.shape)])

        def resized(*sizes):
            return (*x.shape[:axis], *sizes, *x.shape[axis + 1 :])

        match self.random.choice(["fold", "fold", "fold", "same", "slice", "cat", "cat", "heads", "move"]):
            case "fold":
                text = self.random.choice(FOLDS).format(x.name, dim, f"{size**-0.5:.3f}")
                shape = resized(1) if "keepdim" in text else resized()
            case "same":
                text, shape = self.random.choice(ALONG_AN_AXIS).format(x.name, dim), x.shape
            case "slice":
                start, step = self.random.randrange(size), self.random.choice([1, 1, 1, 2, 3])
                stop = self.random.randint(start + 1, size)
                text = f"{x.name}[{':, ' * (axis + 1)}{start}:{stop}:{step}]"
                shape = resized(len(range(start, stop, step)))
            case "cat":
                extra = self.random.choice([size, size, 1, 3])
                names = [x.name, self.partner(x, resized(extra)).name]
                self.random.shuffle(names)
                text, shape = f"torch.cat([{', '.join(names)}], {dim})", resized(size + extra)
            case "heads" if len(x.shape) < 3:
                heads = self.random.choice([n for n in range(1, 9) if size % n == 0])
                text, shape = f"{x.name}.unflatten({dim}, ({heads}, -1))", resized(heads, size // heads)
            case "move" if len(x.shape) > 1:
                text, shape = f"{x.name}.transpose(-1, -2)", (*x.shape[:-2], x.shape[-1], x.shape[-2])
            case _:
                text, shape = f"{x.name}.flatten(1)", (math.prod(x.shape),)
        self.let(x.on_edges, shape, text)

    def source(self, steps):
        moves = (
            [self.unary, self.softmax] + [self.binary] * 4 + [self.cross, self.linear, self.along_an_axis] * 2
        )
        for _ in range(steps):
            self.random.choice(moves)(self.pick())
        last = self.values[-1]
        outputs = [self.cross(last) if last.on_edges and self.random.random() < 0.9 else last]
        outputs += [self.random.choice(self.values) for _ in range(self.random.choice([0, 0, 0, 1, 2]))]
        arguments = "".join(f", t{i}" for i in range(len(self.shapes)))
        body = [*self.lines, f"return [{', '.join(value.name for value in outputs)}]"]
        return "\n    ".join([f"def program(v{arguments}):", *body])


def random_case(random, kinds=("plain",) * 12 + ("no edges", "no vertices", "hub", "hub"), most_steps=8):
    kind = random.choice(kinds)
    edge_index, sizes = random_graph(random, kind)
    shape = random.choice(WIDE if kind != "hub" and random.random() < 0.15 else NARROW)
    return case_on(random, edge_index, sizes, shape, most_steps)


def case_on(random, edge_index, sizes, shape, most_steps=8):
    writer = _Writer(random, sizes, edge_index.shape[1], shape)
    source = writer.source(random.randint(1, most_steps))
    return Case(sizes, edge_index, writer.shapes, source)

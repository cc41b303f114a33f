import pytest

from tests.nn.checks import WIDTH, check, edges, features, matrix, no_edges, twins, weights

pytestmark = pytest.mark.fused_and_not


@pytest.mark.parametrize("out_channels", [WIDTH, WIDTH + 3])
@pytest.mark.parametrize(
    "options", [{}, {"aggr": "mean", "bias": False}, {"aggr": "max"}, {"flow": "target_to_source"}], ids=str
)
def test_matches_pyg(out_channels, options):
    both = twins("GatedGraphConv", out_channels, 3, **options)
    check(both, features(), edges())
    check(both, features(), edges(), weights())
    check(both, features(), no_edges())
    if "flow" not in options:
        check(both, features(), matrix())


def test_a_hook_on_the_cell_runs():
    both = twins("GatedGraphConv", WIDTH, 2)
    for layer in both:
        layer.rnn.register_forward_hook(lambda cell, inputs, out: out + inputs[0])
    check(both, features(), edges())


def test_too_many_features_are_named():
    with pytest.raises(ValueError, match="6 features"):
        twins("GatedGraphConv", WIDTH - 1, 1)[0](features(), edges())

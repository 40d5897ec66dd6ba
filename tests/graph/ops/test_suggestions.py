"""What a name that is no op is taken to mean."""

import pytest

import tfc
from tfc.graph.ops import suggestions


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("reduce_sum", "'sum'"),
        ("reduce_mean", "'mean'"),
        ("reduce_smu", "'sum'"),
        ("matmul", "'mat_mul'"),
        ("argmax", "'arg_max'"),
        ("Conv2D", "'conv2d'"),
        ("conv_2d", "'conv2d'"),
        ("multiply", "'mul'"),
        ("concatenate", "'concat_v2'"),
        ("sofmax", "'softmax'"),
        ("placehodler", "'placeholder'"),
        ("gradients", "'add_gradients'"),
        ("sparse_reduce_smu", "'sparse_reduce_sum'"),
        ("zeros", "tfc.xp.zeros"),
        ("reduce_std", "tfc.xp.std"),
        ("dropout", "tfc.nn.dropout"),
    ],
)
def test_hints(g, typed, meant):
    with pytest.raises(AttributeError) as caught:
        getattr(g, typed)
    assert str(caught.value).endswith(f"Did you mean {meant}?")


@pytest.mark.parametrize("typed", ["lock", "serial", "scopes", "outer", "qqqq"])
def test_no_private_name_is_suggested(g, typed):
    with pytest.raises(AttributeError) as caught:
        getattr(g, typed)
    assert "mean '_" not in str(caught.value)


def test_every_suggestion_exists_and_is_needed(g):
    assert [name for name in suggestions._OPS.values() if not hasattr(g, name)] == []
    assert [name for name in suggestions._OPS if hasattr(g, name)] == []
    for home, names in suggestions._ELSEWHERE.items():
        package = getattr(tfc, home.removeprefix("tfc."))
        assert [name for name in names.split() if not hasattr(package, name)] == []

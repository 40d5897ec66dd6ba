import pytest

import tfc
from tfc.capi import protos


def two_ops():
    ops = protos.OpList()
    for name in "Twice", "Half":
        ops.op.add(name=name).input_arg.add(name="x", type=tfc.float32.code)
    return tfc.ApiDefMap(ops)


def test_every_registered_op_is_covered():
    with tfc.ApiDefMap() as api:
        assert len(api) > 1000 and "MatMul" in api and "Nope" not in api
        assert list(api["MatMul"].arg_order) == ["a", "b"]
        with pytest.raises(tfc.NotFoundError, match="Did you mean 'MatMul'"):
            api["Matmul"]
    with pytest.raises(tfc.ClosedError):
        api["MatMul"]


def test_put_adds_texts_until_the_first_look_up():
    api = two_ops()
    api.put('op { graph_op_name: "Twice" summary: "Größer" in_arg { name: "x" rename_to: "v" } }')
    api.put('op {\n graph_op_name: "Half"\n description: <<END\nOne.\nTwo.\nEND\n}')
    assert list(api) == ["Half", "Twice"]
    assert (api["Twice"].summary, api["Twice"].in_arg[0].rename_to) == ("Größer", "v")
    assert api["Half"].description == "One.\nTwo."
    with pytest.raises(tfc.FailedPreconditionError, match="before the first look-up"):
        api.put("")


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("op {", tfc.InvalidArgumentError),
        ("op { description: <<END\nnever closed", tfc.InvalidArgumentError),
        ('op { graph_op_name: "Thrice" }', tfc.NotFoundError),
        ('op { graph_op_name: "Half" in_arg { name: "y" } }', tfc.Error),
    ],
)
def test_bad_text_is_an_error(text, error):
    with pytest.raises(error):
        two_ops().put(text)

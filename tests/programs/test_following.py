"""What the graph says of its rows, on graphs that Python TensorFlow and Keras have built."""

import random

import numpy as np
import pytest

import tfc
from tests.formats.keras.comparing import PACKAGES, import_keras
from tests.programs.verdicts import check_own_results, verdict_of
from tests.support import Case

X = np.random.default_rng(0).normal(size=(5, 4, 6)).astype("f") * [
    [[1]],
    [[9]],
    [[0.1]],
    [[2]],
    [[50]],
]
W = np.random.default_rng(1).normal(size=(6, 6)).astype("f")


def traced(tf, function, shape=(None, None, 6), dtype="float32", v1=False):
    """Load the graph of `function`, with TensorFlow 1's frames for `v1`."""
    was = tf.compat.v1.control_flow_v2_enabled()
    with tf.Graph().as_default() as graph:
        if v1:
            tf.compat.v1.disable_control_flow_v2()
        try:
            tf.identity(function(tf, tf.compat.v1.placeholder(dtype, shape, "x")), "y")
        finally:
            if was:
                tf.compat.v1.enable_control_flow_v2()
    data = graph.as_graph_def().SerializeToString()
    return tfc.load(data, outputs="y", optimize=False)


def count(tf, x):
    return tf.shape(x)[0]


def heads_in_the_batch(tf, x):
    heads = tf.concat(tf.split(x, 2, axis=2), axis=0)
    mixed = tf.nn.softmax(tf.matmul(heads, heads, transpose_b=True)) @ heads
    return tf.concat(tf.split(mixed, 2, axis=0), axis=2)


def merged_heads(tf, x):
    b, t = count(tf, x), tf.shape(x)[1]
    heads = tf.reshape(tf.transpose(tf.reshape(x, [b, t, 2, 3]), [0, 2, 1, 3]), [b * 2, t, 3])
    return tf.reshape(tf.nn.softmax(heads, axis=1), [-1, 2, t, 3])


def time_major(tf, x):
    flat = tf.reshape(tf.transpose(x, [1, 0, 2]), [-1, 6]) @ W
    return tf.transpose(tf.reshape(flat, [tf.shape(x)[1], -1, 6]), [1, 0, 2])


def scan(mix):
    def function(tf, x):
        steps = tf.transpose(x, [1, 0, 2])
        start = tf.zeros([count(tf, x), 6])
        return tf.transpose(
            tf.scan(lambda h, s: tf.tanh(mix(tf, h) @ W + s), steps, start), [1, 0, 2]
        )

    return function


def batch_norm(training):
    def function(tf, x):
        ones = np.ones(6, "f")
        statistics = {} if training else {"mean": ones, "variance": ones}
        norm = tf.compat.v1.nn.fused_batch_norm
        return norm(x[:, None], ones, ones, **statistics, is_training=training)[0]

    return function


def last_by_index(tf, x):
    last = tf.argmax(x[..., 0], 1, "int32")
    return tf.gather_nd(x, tf.stack([tf.range(count(tf, x)), last], 1))


def halved_until_small(tf, x):
    return tf.while_loop(lambda v: tf.reduce_max(v) > 4, lambda v: (v / 2,), (x,))[0]


INDEPENDENT = {
    "own statistics": lambda tf, x: x - tf.reduce_mean(x, [1, 2], keepdims=True),
    "tensordot": lambda tf, x: tf.tensordot(x, W, 1),
    "einsum": lambda tf, x: tf.einsum("...td,...sd->...ts", x, x),
    "heads in the batch": heads_in_the_batch,
    "merged heads": merged_heads,
    "time major": time_major,
    "a call": lambda tf, x: tf.function(lambda v: tf.cumsum(v, 1))(x),
    "a class token": lambda tf, x: tf.concat([tf.tile(W[None, :1], [count(tf, x), 1, 1]), x], 1),
    "positions": lambda tf, x: x + tf.gather(W, tf.range(tf.shape(x)[1])),
    "broadcast": lambda tf, x: x + tf.broadcast_to(W[0], tf.shape(x)),
    "dilated": lambda tf, x: tf.nn.atrous_conv2d(x[..., None], W[:2, :2, None, None], 2, "SAME"),
    "own gather": lambda tf, x: tf.gather(x, tf.argsort(x[..., 0]), batch_dims=1),
    "counts": lambda tf, x: tf.raw_ops.DenseBincount(
        input=tf.argmax(x, 2, "int32"), size=6, weights=tf.zeros([0])
    ),
    "a size either way": lambda tf, x: tf.reshape(
        x, [tf.where(tf.equal(count(tf, x), 1), count(tf, -x), count(tf, x)), -1]
    ),
    "inference": batch_norm(False),
    "a loop": scan(lambda tf, h: h),
    "a branch on the length": lambda tf, x: tf.cond(tf.shape(x)[1] > 2, lambda: x, lambda: -x),
}
DEPENDENT = {
    "Mean": lambda tf, x: (x - tf.reduce_mean(x)) / tf.math.reduce_std(x),
    "Cumsum": lambda tf, x: tf.function(lambda v: tf.cumsum(v))(x),
    "Softmax": lambda tf, x: tf.nn.softmax(x, axis=0),
    "MatMul": lambda tf, x: tf.matmul(x[:, 0], x[:, 0], transpose_b=True) @ x[:, 0],
    "Einsum": lambda tf, x: tf.einsum("atd,bsd->ats", x, x),
    "StridedSlice": lambda tf, x: x - x[:1],
    "ReverseV2": lambda tf, x: tf.reverse(x, [0]),
    "Cast": lambda tf, x: x / tf.cast(count(tf, x), "float32"),
    "Range": lambda tf, x: x + tf.cast(tf.range(count(tf, x)), "float32")[:, None, None],
    "FusedBatchNorm": batch_norm(True),
    "Max": lambda tf, x: tf.cond(tf.reduce_max(x) > 20, lambda: x / 255, lambda: x),
    "Min": lambda tf, x: x * tf.cond(tf.reduce_min(x) < -20, lambda: 2.0, lambda: 1.0),
    "Sum": scan(lambda tf, h: h - tf.reduce_sum(h, 0)),
    "Stateless": lambda tf, x: x + tf.random.stateless_normal(tf.shape(x), [1, 2]),
}
UNKNOWN = {
    "map_fn": lambda tf, x: tf.map_fn(lambda row: row - tf.reduce_mean(row), x),
    "a scan over the rows": lambda tf, x: tf.scan(tf.add, x),
    "last by index": last_by_index,
    "until all are done": halved_until_small,
    "shuffled by a reshape": lambda tf, x: tf.reshape(tf.transpose(x), tf.shape(x)),
}


@pytest.mark.parametrize("v1", [False, True])
@pytest.mark.parametrize("name", [*INDEPENDENT, *DEPENDENT, *UNKNOWN])
def test_verdicts(tf, name, v1):
    model = traced(tf, {**INDEPENDENT, **DEPENDENT, **UNKNOWN}[name], v1=v1)
    verdict = verdict_of(model)
    if name in DEPENDENT:
        assert verdict.kind == "dependent" and name in verdict.reason
    else:
        assert verdict.kind == ("unknown" if name in UNKNOWN else "independent"), verdict
    check_own_results(model, X)


@pytest.mark.parametrize("v1", [False, True])
def test_a_flag_decides(tf, v1):
    def function(tf, x):
        flag = tf.compat.v1.placeholder("bool", (), "training")
        return tf.cond(flag, lambda: batch_norm(True)(tf, x), lambda: batch_norm(False)(tf, x))

    model = traced(tf, function, v1=v1)
    kinds = [verdict_of(model, training=flag).kind for flag in (False, True, None)]
    assert kinds == ["independent", "dependent", "unknown"]


def test_draws(tf):
    own = traced(tf, lambda tf, x: tf.nn.dropout(x, 0.5))
    common = traced(tf, lambda tf, x: x + tf.random.normal([6]))
    assert [verdict_of(model).kind for model in (own, common)] == ["independent", "dependent"]


@pytest.mark.parametrize(
    ("feature", "kind"),
    [
        (lambda io: io.FixedLenFeature([2], "float32"), "independent"),
        (lambda io: io.FixedLenSequenceFeature([], "float32", allow_missing=True), "dependent"),
        (lambda io: io.VarLenFeature("float32"), "dependent"),
        (lambda io: io.RaggedFeature("float32"), "dependent"),
    ],
)
def test_examples(tf, feature, kind):
    def function(tf, x):
        parsed = tf.io.parse_example(x, {"a": feature(tf.io)})["a"]
        if isinstance(parsed, tf.SparseTensor):
            return tf.sparse.to_dense(parsed)
        return parsed.to_tensor() if isinstance(parsed, tf.RaggedTensor) else parsed

    assert verdict_of(traced(tf, function, (None,), "string")).kind == kind


def test_a_proof_holds_for_random_graphs():
    """Seeded chains of ops that move the batch axis about. Whatever is proved must be true."""
    steps = [
        lambda g, x, a, b: g.transpose(x, random.sample(range(3), 3)),
        lambda g, x, a, b: g.cumsum(x, a),
        lambda g, x, a, b: x * g.mean(x, [a], keep_dims=True),
        lambda g, x, a, b: g.reverse_v2(x, [a]),
        lambda g, x, a, b: g.tile(x, [1 + (i == a) for i in range(3)]),
        lambda g, x, a, b: g.concat_v2([x, x * x], a),
        lambda g, x, a, b: g.split(a, x, num_split=2)[b % 2],
        lambda g, x, a, b: x[(slice(None),) * a + (slice(1),)],
        lambda g, x, a, b: g.reshape(x, g.pack([g.shape(x)[a], -1, 1])),
        lambda g, x, a, b: g.reshape(x, [-1, 2, 1]),
        lambda g, x, a, b: g.reshape(x, g.pack([g.shape(x)[a], g.shape(x)[b], -1])),
        lambda g, x, a, b: g.batch_mat_mul_v2(x, x, adj_x=a == 0, adj_y=a != 0),
        lambda g, x, a, b: g.gather_v2(x, [0, 0], a),
        lambda g, x, a, b: g.pad(x, [[int(i == a), 0] for i in range(3)]),
        lambda g, x, a, b: x + g.cast(g.shape(x)[a], tfc.float32),
        lambda g, x, a, b: x + g.cast(g.range(0, g.shape(x)[2], 1), tfc.float32),
    ]
    rows, proofs = np.random.default_rng(0).normal(size=(3, 4, 2)).astype("f"), 0
    for seed in range(150):
        random.seed(seed)
        g = tfc.Graph()
        y = x = g.placeholder(tfc.float32, (None, 4, 2), name="x")
        try:
            for step in random.choices(steps, k=random.randint(1, 4)):
                y = step(g, y, random.randrange(3), random.randrange(3))
            g.identity(g.reshape(y, g.pack([g.shape(x)[0], -1])), name="y")
            model = tfc.load(g.to_bytes(), inputs="x", outputs="y", optimize=False)
            together, alone = model(rows), [model(row[None])[0] for row in rows]
        except tfc.InvalidArgumentError:  # The shapes do not fit.
            continue
        if verdict_of(model).kind == "independent":
            proofs += 1
            np.testing.assert_allclose(together, alone, rtol=1e-4, atol=1e-4, err_msg=str(seed))
    assert proofs > 30


def transformer(keras):
    layers, ids = keras.layers, keras.Input((None,), dtype="int32")
    x = layers.Embedding(9, 8, mask_zero=True)(ids)
    x = layers.Add()([x, layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True)])
    x = layers.Dense(8, "gelu")(layers.Dropout(0.1)(layers.LayerNormalization()(x)))
    return keras.Model(ids, layers.GlobalAveragePooling1D()(layers.Attention()([x, x])))


def recurrent(keras):
    layers = keras.layers
    steps = [layers.TimeDistributed(layers.Dense(2)), layers.LSTM(3, go_backwards=True)]
    return keras.Sequential([keras.Input((5, 3)), layers.Masking(), *steps])


def convolutional(keras):
    layers = keras.layers
    body = [layers.Conv2D(4, 3, dilation_rate=2), layers.BatchNormalization(), layers.MaxPool2D()]
    body += [layers.Conv2DTranspose(4, 2, 2), layers.UpSampling2D(), layers.GroupNormalization(2)]
    return keras.Sequential([keras.Input((12, 12, 3)), *body, layers.Flatten(), layers.Dense(2)])


def texts(keras, length=4):
    layers = keras.layers
    words = layers.TextVectorization(vocabulary=["a", "b", "c"], output_sequence_length=length)
    text = keras.Input((1,), dtype="string")
    return keras.Model(text, layers.GlobalAveragePooling1D()(layers.Embedding(5, 2)(words(text))))


def both_forms(keras, model, folder):
    model.save(folder / "net.keras")
    model.export(folder / "saved")
    return [tfc.load(folder / name) for name in ("net.keras", "saved")]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("package", PACKAGES)
@pytest.mark.parametrize("build", [transformer, recurrent, convolutional, texts])
def test_ordinary_networks_are_proved(package, build, tmp_path):
    keras = import_keras(package)
    for model in both_forms(keras, build(keras), tmp_path):
        verdict = verdict_of(model)
        assert verdict.kind == "independent", (model.path, verdict)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("package", PACKAGES)
def test_a_text_is_not_padded_to_its_neighbours_length(package, tmp_path):
    keras = import_keras(package)
    for model in both_forms(keras, texts(keras, None), tmp_path):
        with pytest.raises(tfc.InvalidArgumentError, match="pads each row to the longest"):
            model.batched()
        check_own_results(model, [["a"], ["b c a b"], ["c c"]])


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, "independent") for name in ("basic_pitch", "minigo", "tfnet_keras_lstm")),
        ("utensor_quant_mlp", "dependent"),  # It quantises by the range of the whole batch.
        ("guesslang", "unknown"),
    ],
)
def test_real_models(name, kind):
    with Case(name).load(optimize=False) as model:
        assert verdict_of(model).kind == kind

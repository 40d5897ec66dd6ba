"""Small model files for the loading tests."""

import numpy as np
from google.protobuf import text_format

import tfc
from tfc.capi import protos

X = np.array([[1.0, -2.0, 3.0]], "f")
WEIGHTS = np.arange(6, dtype="f").reshape(3, 2)
Y = np.maximum(X @ WEIGHTS, 0)


def dense_graph():
    g = tfc.Graph()
    x = g.placeholder(tfc.float32, (None, 3), name="x")
    g.relu(g.mat_mul(x, g.constant(WEIGHTS, name="w"), name="product"), name="y")
    return g


def as_text(message):
    return text_format.MessageToString(message)


def add_node(graph_def, text):
    """Append a node that the builders would refuse, given in protobuf's text format."""
    return text_format.Parse(text, graph_def.node.add())


def node_named(graph_def, name):
    return next(node for node in graph_def.node if node.name == name)


def typed(name, op, inputs, extra="", key="T", dtype="DT_FLOAT"):
    """The text of a node with one type attribute."""
    references = " ".join(f'input: "{reference}"' for reference in inputs)
    attribute = f'attr {{ key: "{key}" value {{ type: {dtype} }} }}'
    return f'name: "{name}" op: "{op}" {references} {attribute} {extra}'


def write_v1(tf, folder, kind, version=2):
    """Have Python TensorFlow write the dense graph, with a variable, and return the path."""
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, (None, 3), name="x")
        y = tf.nn.relu(x @ v1.Variable(WEIGHTS, name="w", use_resource=False), name="y")
        session.run(v1.global_variables_initializer())
        if kind == "saved_model":
            v1.saved_model.simple_save(session, str(folder), {"in": x}, {"out": y})
            return folder
        folder.mkdir()
        v1.train.Saver(write_version=version).save(session, str(folder / "net"), global_step=7)
        return folder / "net-7"


def saved_model_message(folder):
    return protos.SavedModel.FromString((folder / "saved_model.pb").read_bytes())

"""Writing MiniLM from the model hub into the folder that is the argument.

That is the SavedModel MiniLM, MiniLM.tflite from TensorFlow's converter, MiniLM.onnx as Xenova
exported it, and MiniLM.npz with the tokens of a sentence and Python TensorFlow's result. It needs
`transformers<5` and tf-keras.
"""

import os
import shutil
import sys
from pathlib import Path

import numpy as np

SOURCE, ONNX_SOURCE = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
KEYS = ("input_ids", "attention_mask", "token_type_ids")


def tokens(batch, length):
    """Return seeded feeds of that size, by key."""
    ids = np.random.default_rng(length).integers(1000, 30000, (batch, length), np.int32)
    return dict(zip(KEYS, (ids, np.ones_like(ids), np.zeros_like(ids)), strict=True))


def write(folder):
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    import tensorflow as tf
    import transformers
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from transformers.modeling_tf_pytorch_utils import load_pytorch_state_dict_in_tf2_model

    # `from_pretrained` cannot read the files of today's safetensors into a TensorFlow model.
    model = transformers.TFBertModel(transformers.BertConfig.from_pretrained(SOURCE))
    weights = load_file(hf_hub_download(SOURCE, "model.safetensors"))
    load_pytorch_state_dict_in_tf2_model(model, weights, tf_inputs=model.dummy_inputs)

    @tf.function(input_signature=[tf.TensorSpec((None, None), tf.int32, key) for key in KEYS])
    def serve(*feeds):
        found = model(dict(zip(KEYS, feeds, strict=True)), training=False)
        return {"last_hidden_state": found.last_hidden_state}

    holder = tf.Module()
    holder.weights = list(model.weights)
    tf.saved_model.save(holder, str(folder / "MiniLM"), signatures=serve)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / "MiniLM"))
    (folder / "MiniLM.tflite").write_bytes(converter.convert())
    shutil.copyfile(hf_hub_download(ONNX_SOURCE, "onnx/model.onnx"), folder / "MiniLM.onnx")
    sentence = "A fast wrong number is the worst of all results"
    found = transformers.AutoTokenizer.from_pretrained(SOURCE)([sentence])
    feeds = {key: np.array(found[key], np.int32) for key in KEYS}
    np.savez(folder / "MiniLM.npz", **feeds, y=serve(*feeds.values())["last_hidden_state"])


if __name__ == "__main__":
    write(Path(sys.argv[1]))
    print("null")

"""Sentence embeddings from an ONNX model, with one program for every batch and length.

pip install "eggtile[onnx]" huggingface_hub tokenizers onnxruntime
"""

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import eggtile as et

MODEL = "Xenova/all-MiniLM-L6-v2"
path = hf_hub_download(MODEL, "onnx/model.onnx")
program = et.optimize(et.from_onnx(path))

tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
tokenizer.enable_padding()
sentences = ["The cat sat on the mat.", "A kitten rests on a rug.", "Interest rates rose again."]
encoded = tokenizer.encode_batch(sentences)
ids, mask = np.array([e.ids for e in encoded]), np.array([e.attention_mask for e in encoded])
inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}

states = program(inputs)["last_hidden_state"]
(expected,) = onnxruntime.InferenceSession(path).run(None, inputs)
np.testing.assert_allclose(states, expected, atol=1e-4)

embeddings = (states * mask[..., None]).sum(1)
embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
for sentence, embedding in zip(sentences, embeddings, strict=True):
    print(f"{embedding @ embeddings[0]:5.2f}  {sentence}")

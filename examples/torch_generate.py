"""Text from distilgpt2, with torch.compile and eggtile as its back end.

pip install "eggtile[torch]" transformers
"""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "distilbert/distilgpt2"
model = AutoModelForCausalLM.from_pretrained(MODEL).eval()
tokenizer = AutoTokenizer.from_pretrained(MODEL)
prompt = tokenizer("The best way to make a program fast is", return_tensors="pt")
settings = {"max_new_tokens": 24, "no_repeat_ngram_size": 2, "pad_token_id": tokenizer.eos_token_id}

expected = model.generate(**prompt, **settings)
model.forward = torch.compile(model.forward, backend="eggtile", options={"freeze": True})
tokens = model.generate(**prompt, **settings)

assert torch.equal(tokens, expected)
print(tokenizer.decode(tokens[0]))

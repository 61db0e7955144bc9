"""A model loaded and run as users do it: from_pretrained, then generate."""

import shutil

import job
import torch
from transformers import AutoModelForCausalLM, LlamaConfig

WIDTH = 1024
LAYER_BYTES = 13 * WIDTH * WIDTH * 4


def generate(card):
    """transformers makes one allocation of nearly the whole card, and cuts weights from it."""
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=4096,
        hidden_size=WIDTH,
        intermediate_size=3 * WIDTH,
        num_attention_heads=16,
        num_hidden_layers=card * 13 // 10 // LAYER_BYTES + 1,
    )
    folder = job.FOLDER / "model"
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, device_map="cuda")
    prompt = torch.arange(3, 19, device="cuda")[None]
    tokens = model.generate(prompt, min_new_tokens=24, max_new_tokens=24, do_sample=False)
    shutil.rmtree(folder)
    return tokens[0].tolist()


job.run(globals())

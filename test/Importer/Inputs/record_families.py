"""Writes families.json: small configs, and the tensors that transformers saves for them.

pip install transformers && python record_families.py > families.json
"""

import json
import tempfile
from pathlib import Path

import transformers
from safetensors import safe_open

BASE = {"vocab_size": 98, "hidden_size": 32, "intermediate_size": 44}
BASE |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
MOE = {"moe_intermediate_size": 12, "num_experts": 2}
LATENT = {"kv_lora_rank": 10, "qk_rope_head_dim": 2, "qk_nope_head_dim": 6}
LATENT |= {"v_head_dim": 14, "moe_intermediate_size": 12, "n_routed_experts": 2}
LATENT |= {"first_k_dense_replace": 1, "num_key_value_heads": 4}
GPT2 = {"vocab_size": 98, "n_positions": 20, "n_embd": 32, "n_layer": 1, "n_head": 4}
CASES = [
    ("gpt2", GPT2),
    ("gpt2", GPT2 | {"n_inner": 44, "tie_word_embeddings": False}),
    ("llama", BASE),
    ("llama", BASE | {"attention_bias": True, "mlp_bias": True, "head_dim": 6}),
    ("mistral", BASE | {"tie_word_embeddings": True}),
    ("mixtral", BASE | {"num_local_experts": 2}),
    ("gemma", BASE | {"head_dim": 6}),
    ("phi3", BASE | {"pad_token_id": 0}),
    ("qwen2", BASE),
    ("qwen2_moe", BASE | MOE | {"shared_expert_intermediate_size": 20}),
    ("qwen3", BASE | {"head_dim": 6, "attention_bias": True}),
    ("qwen3_moe", BASE | MOE | {"head_dim": 6, "mlp_only_layers": [1]}),
    ("qwen3_moe", BASE | MOE | {"decoder_sparse_step": 2}),
    ("deepseek_v2", BASE | LATENT | {"q_lora_rank": None, "n_shared_experts": 2}),
    ("deepseek_v3", BASE | LATENT | {"q_lora_rank": 18, "n_shared_experts": 1}),
]

lines = []
for family, sizes in CASES:
    config = transformers.AutoConfig.for_model(family, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config)
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        file = safe_open(Path(folder, "model.safetensors"), "pt")
        saved = {name: file.get_slice(name).get_shape() for name in sorted(file.keys())}
    case = {"config": {"model_type": family, **sizes}, "saved": saved}
    case["parameters"] = model.num_parameters()
    lines.append(json.dumps(case))
cases = ",\n".join(lines)
print(f'{{"transformers": "{transformers.__version__}", "cases": [\n{cases}\n]}}')

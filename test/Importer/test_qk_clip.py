"""--qk-clip scales each head's queries and keys, in every layout, and nothing else."""
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s

import json
from pathlib import Path

import numpy as np
from commands import dtopt, refused, write_header
from running import run

LR, THRESHOLD, HEADS, SIZE, WIDTH = 0.1, 30, 4, 2, 8
CONFIG = {"num_attention_heads": HEADS, "hidden_size": WIDTH}
CONFIG |= {"qk_nope_head_dim": 4, "qk_rope_head_dim": 2, "v_head_dim": 3}
# A layer's projections, each with its number of outputs.
LAYERS = [
    {"c_attn": 24},
    {"q_proj": 8, "k_proj": 8, "v_proj": 8},
    {"q_proj": 8, "k_proj": 4, "v_proj": 4},
    {"qkv_proj": 16},
    {"query_key_value": 24},
    {"query_key_value": 16},
    {"q_b_proj": 24, "kv_b_proj": 28},
    {"qkv_proj": 24},
]


def parts(layer, gains):
    """By projection, the factors of each part of which a rank has its share."""
    one, root = np.ones(HEADS), np.sqrt(gains)
    by_query, by_both, kept = (np.repeat(x, SIZE) for x in (gains, root, one))
    groups = np.hstack([by_query.reshape(2, -1), np.ones((2, 2 * SIZE))])
    return [
        {"c_attn": [by_both, by_both, kept]},
        {"q_proj": [by_both], "k_proj": [by_both], "v_proj": [kept]},
        {"q_proj": [by_query], "k_proj": [kept[:4]], "v_proj": [kept[:4]]},
        {"qkv_proj": [by_query, kept[:4], kept[:4]]},
        {"query_key_value": [np.repeat(np.stack([root, root, one], 1), SIZE)]},
        {"query_key_value": [groups.ravel()]},
        {
            "q_b_proj": [np.stack([root] * 4 + [gains] * 2, 1).ravel()],
            "kv_b_proj": [np.stack([root] * 4 + [one] * 3, 1).ravel()],
        },
        {"qkv_proj": [np.ones(8)] * 3},
    ][layer]


def model(folder, layers=LAYERS, config=CONFIG, **more):
    tensors = {}
    for number, layer in enumerate(layers):
        for leaf, outputs in layer.items():
            name = f"h.{number}.attn.{leaf}"
            tensors[f"{name}.weight"] = [outputs, WIDTH][
                :: -1 if leaf == "c_attn" else 1
            ]
            tensors[f"{name}.bias"] = [outputs]
    write_header(f"{folder}/model.safetensors", tensors | more)
    Path(folder, "config.json").write_text(json.dumps(config))
    return folder


# The last layer is left out, so that the stages differ.
options = model("all"), "--mesh=pp=2,dp=2,tp=2", "--heads=h.7.*=none"
text = dtopt("import", *options, "--optimizer=sgd", f"--qk-clip={THRESHOLD}", "-o-")
assert text.count("all_reduce") == text.count("func.func") == 2
clip = json.loads(dtopt("import", *options, "--qk-clip", "--json"))["qk_clip"]
assert clip["threshold"] == 100
assert clip["stages"][1] == {
    "stage": 1,
    "shape": [3, 2],
    "layers": ["h.4.attn", "h.5.attn", "h.6.attn"],
}

random = np.random.default_rng(0)
logits = random.uniform(10, 90, (2, len(LAYERS), HEADS)).astype(np.float32)
logits[0, 0, :3], logits[1, 0, :3] = [np.inf, np.nan, -5], [60, 70, -np.inf]
logits[:, 1, 0] = 20
largest = np.where(np.isfinite(logits), logits, 0).max(0)
ranks = list(np.ndindex(2, 2, 2))
inputs, expected = [{} for _ in ranks], [{} for _ in ranks]
for rank, (pp, dp, tp) in enumerate(ranks):
    inputs[rank]["arg1"] = logits[dp, :7][4 * pp :][:4, 2 * tp :][:, :2]
    for layer in range(4 * pp, 4 * pp + 4):
        gains = THRESHOLD / np.maximum(largest[layer], THRESHOLD)
        for leaf, whole in parts(layer, gains).items():
            own = np.concatenate([np.split(part, 2)[tp] for part in whole])
            rows = np.outer(own, np.ones(WIDTH))
            rows = rows.T if leaf == "c_attn" else rows
            for kind, factors in ("weight", rows), ("bias", own):
                name, draw = f"h.{layer}.attn.{leaf}.{kind}", np.random.default_rng(tp)
                value, *grads = draw.standard_normal((3, *factors.shape), np.float32)
                inputs[rank] |= {name: value, f"{name}.grad": grads[dp]}
                expected[rank][name] = (value - LR * np.mean(grads, 0)) * factors
for got, wanted in zip(run(text, [inputs], f"--set=lr={LR}"), expected, strict=True):
    assert got.keys() == wanted.keys()
    for name in wanted:
        np.testing.assert_allclose(got[name], wanted[name], atol=1e-6, err_msg=name)

plain, by_head = LAYERS[1:2], LAYERS[4:5]
bare = model("bare", by_head, {})
told = dtopt("import", bare, "--qk-clip", "--heads=*=4", "--split=*=2,2,2:join", "-o-")
assert "dense<[0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3]>" in told
assert "1x4xf32" in dtopt("import", "all", "--qk-clip", "--freeze=h.[1-7].*")

for wanted, *options in [
    ("'h.0.attn': the layout of 'h.0.attn.query_key_value.weight' is unknown", bare),
    ("how many heads it has; give --heads", model("a", plain, {})),
    ("are not those of 3 heads", "a", "--heads=*=3"),
    ("needs the number of query heads", "a", "--heads=*=0"),
    ("not those in the config", model("b", plain, CONFIG | {"hidden_size": 16})),
    ("it normalizes", model("c", plain, **{"h.0.attn.k_norm.weight": [2]})),
    ("an adapter", model("d", plain, **{"h.0.attn.q_proj.lora_B.weight": [8, 2]})),
    ("'h.1.attn': no name in it is known", model("e", [*plain, {"mix": 8}])),
    ("neither one query and one key", model("f", [{"q_proj": 8, "kv_proj": 16}])),
    ("latent attention needs", model("g", LAYERS[6:7], {"n_head": 4})),
    ("its q_bias is", model("h", LAYERS[7:], **{"h.0.attn.q_bias": [8]})),
    ("tp = 8 cuts through the heads", model("i", plain), "--mesh=tp=8"),
    ("'h.0.attn.k_proj.bias' is frozen", "i", "--freeze=*k_proj.bias"),
    ("sliced otherwise", "i", "--mesh=tp=2", "--slice=*k_proj*=none"),
    ("is tied", "i", "--tie=*v_proj.weight=h.0.attn.k_proj.weight"),
    ("is not sliced as 'h.0.attn' is", "all", "--mesh=tp=2", "--slice=h.1.*=none"),
    ("finds no attention layer", "i", "--heads=*=none"),
    ("threshold is a number above 0", "i", "--qk-clip=0"),
]:
    refused(wanted, "import", "--qk-clip=100", *options)
refused("is only for --qk-clip", "import", "i", "--heads=*=4")

"""--qk-clip scales each head's queries and keys, in every layout, and nothing else."""
# RUN: %pytest %s

import json
from pathlib import Path

import numpy as np
import pytest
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
OPTIONS = "--mesh=pp=2,dp=2,tp=2", "--heads=h.7.*=none"


def test_the_json_has_each_stages_layers():
    told = dtopt("import", model("all"), *OPTIONS, "--qk-clip", "--json")
    clip = json.loads(told)["qk_clip"]
    assert clip["threshold"] == 100
    assert clip["stages"][1] == {
        "stage": 1,
        "shape": [3, 2],
        "layers": ["h.4.attn", "h.5.attn", "h.6.attn"],
    }


def test_the_step():
    text = dtopt(
        "import",
        model("all"),
        *OPTIONS,
        "--optimizer=sgd",
        f"--qk-clip={THRESHOLD}",
        "-o-",
    )
    assert text.count("all_reduce") == text.count("func.func") == 2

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
                    name, draw = (
                        f"h.{layer}.attn.{leaf}.{kind}",
                        np.random.default_rng(tp),
                    )
                    value, *grads = draw.standard_normal(
                        (3, *factors.shape), np.float32
                    )
                    inputs[rank] |= {name: value, f"{name}.grad": grads[dp]}
                    expected[rank][name] = (value - LR * np.mean(grads, 0)) * factors
    for got, wanted in zip(
        run(text, [inputs], f"--set=lr={LR}"), expected, strict=True
    ):
        assert got.keys() == wanted.keys()
        for name in wanted:
            np.testing.assert_allclose(got[name], wanted[name], atol=1e-6, err_msg=name)


def test_heads_and_layout_by_option():
    bare = model("bare", LAYERS[4:5], {})
    told = dtopt(
        "import", bare, "--qk-clip", "--heads=*=4", "--split=*=2,2,2:join", "-o-"
    )
    assert "dense<[0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3]>" in told


def test_frozen_layers_are_left_out():
    assert "1x4xf32" in dtopt("import", model("all"), "--qk-clip", "--freeze=h.[1-7].*")


PLAIN = LAYERS[1:2]
MODELS = {
    "all": {},
    "plain": {"layers": PLAIN},
    "bare": {"layers": LAYERS[4:5], "config": {}},
    "unconfigured": {"layers": PLAIN, "config": {}},
    "wider": {"layers": PLAIN, "config": CONFIG | {"hidden_size": 16}},
    "normed": {"layers": PLAIN, "h.0.attn.k_norm.weight": [2]},
    "adapted": {"layers": PLAIN, "h.0.attn.q_proj.lora_B.weight": [8, 2]},
    "mixing": {"layers": [*PLAIN, {"mix": 8}]},
    "fused": {"layers": [{"q_proj": 8, "kv_proj": 16}]},
    "latent": {"layers": LAYERS[6:7], "config": {"n_head": 4}},
    "biased": {"layers": LAYERS[7:], "h.0.attn.q_bias": [8]},
}


REFUSED = [
    (
        "'h.0.attn': the layout of 'h.0.attn.query_key_value.weight' is unknown",
        "bare",
        [],
    ),
    ("how many heads it has; give --heads", "unconfigured", []),
    ("are not those of 3 heads", "unconfigured", ["--heads=*=3"]),
    ("needs the number of query heads", "unconfigured", ["--heads=*=0"]),
    ("not those in the config", "wider", []),
    ("it normalizes", "normed", []),
    ("an adapter", "adapted", []),
    ("'h.1.attn': no name in it is known", "mixing", []),
    ("neither one query and one key", "fused", []),
    ("latent attention needs", "latent", []),
    ("its q_bias is", "biased", []),
    ("tp = 8 cuts through the heads", "plain", ["--mesh=tp=8"]),
    ("'h.0.attn.k_proj.bias' is frozen", "plain", ["--freeze=*k_proj.bias"]),
    ("sliced otherwise", "plain", ["--mesh=tp=2", "--slice=*k_proj*=none"]),
    ("is tied", "plain", ["--tie=*v_proj.weight=h.0.attn.k_proj.weight"]),
    ("is not sliced as 'h.0.attn' is", "all", ["--mesh=tp=2", "--slice=h.1.*=none"]),
    ("finds no attention layer", "plain", ["--heads=*=none"]),
    ("threshold is a number above 0", "plain", ["--qk-clip=0"]),
]


@pytest.mark.parametrize(
    ("wanted", "folder", "options"), REFUSED, ids=[row[0] for row in REFUSED]
)
def test_refused(wanted, folder, options):
    refused(
        wanted, "import", "--qk-clip=100", model(folder, **MODELS[folder]), *options
    )


def test_heads_without_qk_clip():
    refused("is only for --qk-clip", "import", model("plain", PLAIN), "--heads=*=4")

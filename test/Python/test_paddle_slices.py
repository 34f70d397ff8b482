# REQUIRES: paddle
# RUN: %pytest %s
"""Fleet's tensor-parallel layers take the steps of one device, and share its files."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from forks import refused
from paddle.distributed import fleet
from paddle_ranks import dist, nn, on_ranks, paddle, start_fleet
from paddle_slices import Layers
from paddle_weights import RULE, drawn

import dtopt
from dtopt.paddle import Attention, Muon, MuonParamInfo, Optimizer, QKClip, param_groups


def remember(name, value):
    Path(name).write_bytes(pickle.dumps(value))


def recall(name):
    return pickle.loads(Path(name).read_bytes())


def values_of(model):
    return {name: param.numpy() for name, param in model.named_parameters()}


class Rules:
    """A layer for each rule and way to slice, with gradients that are drawn."""

    def __init__(self, group=None, seed=0):
        self.make = make = Layers(group)
        split = {"split": [6, 2], "split_dim": 1, "split_join": True}
        rules = {
            "embed": (make.embedding(12, 6), {"rule": "adafactor"}),
            "wide": (make.column(4, 24), {"rule": "muon"}),
            "tall": (make.column(20, 8), {"rule": "muon"}),
            "down": (make.row(8, 12), {"rule": "normuon", "hyperball": True}),
            "fused": (make.column(6, 16), {"rule": "normuon", **split}),
            "experts": (make.stack([4, 3, 5], 0), {"rule": "normuon"}),
            "lamb": (make.row(8, 5, bias=True), {"rule": "lamb"}),
            "own": (make.column(3, 4), {"rule": RULE}),
            "query": (make.column(3, 8, bias=True), {}),
            "key": (make.column(3, 8), {"rule": "muon"}),
            "gathered": (make.column(3, 16, gathers=True), {}),
        }
        self.model = model = nn.LayerDict({k: layer for k, (layer, _) in rules.items()})
        model["frozen"] = make.column(3, 8, bias=True)
        make.fill(model)
        model["frozen"].weight.stop_gradient = True
        model["frozen"].bias.stop_gradient = True
        for param in model.parameters() if seed else ():
            if param is not model["frozen"].weight:
                param.set_value(param + seed)
        query, both = model["query"], model["gathered"].weight
        halves = {"query_outputs": slice(8), "key_outputs": slice(8, 16)}
        self.clip = QKClip(
            [
                Attention(
                    [query.weight, query.bias], model["key"].weight, 4 // make.count
                ),
                Attention(both, both, 4, **halves),
            ]
        )
        groups = [
            {"params": list(layer.named_parameters(name)), **keys}
            for name, (layer, keys) in rules.items()
        ]
        self.optimizer = Optimizer(
            0.05,
            groups,
            grad_clip=nn.ClipGradByGlobalNorm(1.0),
            qk_clip=self.clip,
            model=model,
        )

    def train(self, steps, batches=(0, 1)):
        make, norms = self.make, []
        for step in steps:
            loss = 0
            for number, param in enumerate(self.model.parameters()):
                for batch in batches:
                    seed = number, step, batch
                    gradient = make.part(param, lambda s, seed=seed: drawn(s, *seed))
                    loss += (param * paddle.to_tensor(gradient, "float32")).sum()
            (loss / len(batches)).backward()
            for batch in batches:
                logits = paddle.to_tensor(100 + 150 * drawn([4], step, batch))
                place = make.group.rank if make.group else 0
                self.clip.observe(0, logits.chunk(make.count)[place])
                self.clip.observe(1, logits)
            self.optimizer.step()
            self.optimizer.clear_grad()
            norms.append(float(self.optimizer.grad_norm))
        return norms

    def follow(self, first, batches=(0, 1)):
        """Two steps, which must be those of the unbroken run."""
        norms, values = recall(f"from {first}")
        np.testing.assert_allclose(self.train([first, first + 1], batches), norms, 1e-6)
        self.make.assert_near(self.model, values)

    def flex(self):
        weights = self.model.sharded_state_dict()
        if self.make.group:
            weights["experts.weight"] = dist.shard_weight(
                "experts.weight", self.model["experts"].weight, 0, self.make.group
            )
        return self.optimizer.sharded_state_dict(weights)


class Network(nn.Layer):
    """Each rank has its share of the gate and of up, as in PaddleNLP."""

    def __init__(self, group=None):
        super().__init__()
        self.make = make = Layers(group)
        self.embed = make.embedding(12, 6)
        self.gate_up_proj = make.column(6, 16)
        self.down_proj = make.row(8, 6, bias=True)
        self.lm_head = nn.Linear(6, 12)
        make.fill(self)
        if group:
            weight = self.gate_up_proj.weight
            weight.set_value(
                make.part(weight, in_shares(drawn([6, 16], 1, 0))).astype("f")
            )

    def forward(self, step, batch):
        tokens = paddle.to_tensor(
            np.random.default_rng([step, batch]).integers(0, 12, 9)
        )
        hidden = self.embed(tokens)
        gate, up = self.gate_up_proj(hidden).chunk(2, -1)
        logits = self.lm_head(hidden + self.down_proj(paddle.tanh(gate) * up))
        return nn.functional.cross_entropy(logits, (tokens * 5 + 1) % 12)


def in_shares(gate_up):
    return gate_up.reshape(6, 2, 2, 4).swapaxes(1, 2).reshape(6, 16)


def by_groups(model):
    return Optimizer(0.05, param_groups(model), grad_clip=nn.ClipGradByGlobalNorm(0.1))


def by_adamw(model):
    return Optimizer(0.05, model.named_parameters())


def without_names(model):
    for number, param in enumerate(model.parameters()):
        param.name = f"p{number}"
    return Optimizer(0.05, model.parameters())


def by_function(model):
    def halves(matrix, orthogonalize):
        return paddle.concat(list(map(orthogonalize, matrix.chunk(2, -1))), -1)

    return Muon(
        0.05,
        model.parameters(),
        grad_clip=nn.ClipGradByGlobalNorm(0.1),
        muon_exclude_patterns=["embed"],
        muon_param_info_map={
            model.gate_up_proj.weight.name: MuonParamInfo(split_concat_func=halves)
        },
    )


def train(model, optimizer, batches):
    for step in range(3):
        (sum(model(step, batch) for batch in batches) / len(batches)).backward()
        optimizer.step()
        optimizer.clear_grad()


def on_one_device(_):
    rules = Rules()
    for first in range(0, 8, 2):
        remember(
            f"from {first}", (rules.train([first, first + 1]), values_of(rules.model))
        )
        if first == 0:
            rules.optimizer.save("one")
    for make in by_groups, by_function:
        model = Network()
        train(model, optimizer := make(model), (0, 1))
        values = values_of(model)
        values["gate_up_proj.weight"] = in_shares(values["gate_up_proj.weight"])
        remember(make.__name__, values)
        optimizer.save(f"{make.__name__}.safetensors")
    by_adamw(Network()).save("by_adamw.safetensors")
    unnamed = Network()
    without_names(unnamed).save("without_names.safetensors")


def rules_and_files(_):
    hcg = start_fleet(dp_degree=2, mp_degree=2)
    batches = [hcg.get_data_parallel_rank()]
    two = Rules(hcg.get_model_parallel_group())
    two.follow(0, batches)
    state = two.optimizer.state_dict()
    two.train([9], batches)
    two.optimizer.load("one")
    two.follow(2, batches)
    two.optimizer.save("two")

    two.optimizer.set_state_dict(state)
    for name, param in two.model.named_parameters():
        param.set_value(two.make.part(param, recall("from 0")[1][name]))
    two.follow(2, batches)
    dist.save_state_dict(two.flex(), "flex")

    four = Rules(dist.get_group(0), seed=1)
    four.optimizer.load("two")
    four.follow(4)
    four.optimizer.save("four")


def in_data_parallel(_):
    hcg = start_fleet(dp_degree=2, mp_degree=2)
    model = Network(hcg.get_model_parallel_group())
    values = values_of(model)
    wrapper = paddle.DataParallel(model, group=hcg.get_data_parallel_group())
    # Paddle's wrapper gives all ranks of the job the first one's slices.
    model.set_state_dict(values)
    train(wrapper, by_function(model), [hcg.get_data_parallel_rank()])
    model.make.assert_near(model, recall("by_function"))


def in_fleets_wrappers(_):
    model = Network(start_fleet(mp_degree=2).get_model_parallel_group())
    # Paddle broadcasts inputs only on accelerators.
    configs = fleet.fleet._user_defined_strategy.hybrid_configs
    configs["mp_configs"].need_broadcast_data = False
    wrapper, optimizer = fleet.distributed_model(model), by_groups(model)
    train(wrapper, fleet.distributed_optimizer(optimizer), (0, 1))
    with refused("'gate_up_proj.weight' was saved in 1 slices.*another order"):
        optimizer.load("by_groups.safetensors")
    model.make.assert_near(model, recall("by_groups"))
    with refused("'gate_up_proj.weight' was saved in 1 slices.*another order"):
        by_adamw(Network(model.make.group)).load("by_adamw.safetensors")
    unnamed = Network(model.make.group)
    with refused("'p1' was saved in 1 slices.*another order"):
        without_names(unnamed).load("without_names.safetensors")


def a_file_with_a_tensor_for_each_slice(_):
    """Such a file is written where nothing says how the slices are cut."""
    hcg = start_fleet(mp_degree=2)
    make = Layers(hcg.get_model_parallel_group())

    def start(seed, key, has_axis):
        layer = make.fill(make.column(3, 4, bias=True), seed)
        for param in layer.parameters():
            param.color = {"color": key, "group": hcg.get_data_parallel_group()}
            param.split_axis = param.split_axis if has_axis else None
        rate = paddle.optimizer.lr.ExponentialDecay(0.1, 0.5)
        return layer, Optimizer(rate, layer.named_parameters())

    def step(layer, optimizer):
        sum(param.square().sum() for param in layer.parameters()).backward()
        optimizer.step()
        optimizer._learning_rate.step()

    for key, name in ("tp", b'"weight@1"'), (f"tp {make.group.rank}", b'"weight#2"'):
        old, new = start(0, key, has_axis=False), start(1, key, has_axis=True)
        step(*old)
        old[1].save("apart")
        assert name in Path("apart").read_bytes()
        # Only the file's notes say that this has state, and what the rate is.
        new[0].bias.stop_gradient = True
        new[1].recompile()
        new[1].load("apart")
        new[0].bias.stop_gradient = False
        step(*old), step(*new)
        for own, wanted in zip(new[0].parameters(), old[0].parameters(), strict=True):
            np.testing.assert_array_equal(own.numpy(), wanted.numpy())


def refusals(rank):
    hcg = start_fleet(mp_degree=2)
    make, data = Layers(hcg.get_model_parallel_group()), hcg.get_data_parallel_group()
    everyone = {"color": "all", "group": dist.get_group(0)}
    whole = "'w' is a tensor-parallel slice, and its rule needs the whole"
    for message, marks, options in [
        (whole, {}, {"rule": "lamb", "group": data}),
        (whole, {"color": f"of {make.group.rank}"}, {"hyperball": True}),
        ("lamb needs norms", {"split_axis": None}, {"rule": "lamb", "group": data}),
        ("different slices of 'w'", {"color": everyone}, {}),
        ("'w' has the shape .* split_axis 2", {"split_axis": 2}, {}),
    ]:
        layer = make.column(2, 4)
        layer.weight.set_value(paddle.full([2, 2], rank, "float32"))
        vars(layer.weight).update(marks)
        with refused(message, (dtopt.Error, ValueError)):
            Optimizer(0.1, [("w", layer.weight)], **options)
        assert (layer.weight == rank).all()
    gathers = make.column(2, 4, gathers=True)
    clip = QKClip(
        [
            Attention(
                gathers.weight, gathers.weight, 2, key_heads=1, query_outputs=slice(4)
            )
        ]
    )
    with refused("qk_clip has all heads", dtopt.Error):
        Optimizer(0.1, gathers.parameters(), qk_clip=clip, group=data)
    with refused("only a part of the query and key of layer 0", ValueError):
        QKClip([Attention(make.column(2, 4).weight, nn.Linear(2, 2).weight, 1)])


def block(group, width):
    make = Layers(group)
    model = nn.LayerDict({"first": make.column(4, width), "last": make.row(4, 4)})
    return Optimizer(0.1, make.fill(model).named_parameters())


def save_blocks(_):
    for width in 4, 12:
        block(None, width).save(f"whole-{width}")


def load_blocks_in_slices(_):
    group = start_fleet(mp_degree=2).get_model_parallel_group()
    block(group, 4).load("whole-4")
    with refused("'first.weight' was saved in 1 slices and now has 2"):
        block(group, 12).load("whole-12")
    block(group, 12).save("sliced-12")
    block(group, 12).load("sliced-12")


def load_blocks_whole(_):
    with refused("'first.weight' was saved in 2 slices and now has 1"):
        block(None, 12).load("sliced-12")


def test_a_fused_matrix_is_known_by_its_shape(tmp_path):
    on_ranks(1, save_blocks, folder=tmp_path)
    on_ranks(2, load_blocks_in_slices, folder=tmp_path)
    on_ranks(1, load_blocks_whole, folder=tmp_path)


def back_on_one_device(_):
    rules = Rules(seed=1)
    rules.optimizer.load("four")
    rules.follow(6)
    rules.model.set_state_dict(recall("from 2")[1])
    dist.load_state_dict(rules.flex(), "flex")
    rules.follow(4)
    rules.model["frozen"].weight[0, -1] = 5.0
    with refused("'frozen.weight' is missing", dtopt.Error):
        rules.optimizer.load("four")


@pytest.fixture(scope="module")
def from_one_device(tmp_path_factory):
    folder = tmp_path_factory.mktemp("one-device")
    on_ranks(1, on_one_device, folder=folder)
    return folder


@pytest.fixture
def folder(from_one_device, tmp_path):
    """It has the results and the checkpoints of the runs on one device."""
    return shutil.copytree(from_one_device, tmp_path, dirs_exist_ok=True)


def test_a_run_moves_between_numbers_of_slices(folder):
    on_ranks(4, rules_and_files, folder=folder)
    on_ranks(1, back_on_one_device, folder=folder)


def test_in_data_parallel(folder):
    on_ranks(4, in_data_parallel, folder=folder)


def test_in_fleets_wrappers(folder):
    on_ranks(2, in_fleets_wrappers, folder=folder)


@pytest.mark.parametrize("check", [a_file_with_a_tensor_for_each_slice, refusals])
def test_on_two_ranks(check):
    on_ranks(2, check)

"""PyTorch modules and `.pt2` files, against what PyTorch counts and saves when it runs them."""

import gzip
import json
import logging
import pickle
import random
import sys
import zipfile
from io import BytesIO
from itertools import accumulate

import pytest
from memory_against_xla import peak

import jaxsched
from jaxsched import InputError, from_torch
from jaxsched.problem.errors import LIMITS

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore:The tensor attributes")  # of exporting an LSTM


class Calls(nn.Module):
    """Calls `fn(self, *inputs)`, with these submodules."""

    def __init__(self, fn, **modules):
        super().__init__()
        self.fn = fn
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, *inputs):
        return self.fn(self, *inputs)


def saved(module, *inputs, **options):
    file = BytesIO()
    torch.export.save(torch.export.export(module, inputs, **options), file)
    return file.getvalue()


def rewritten(archive, change):
    """`change(name, content)` gives each member's new content."""
    file = BytesIO()
    with zipfile.ZipFile(BytesIO(archive)) as old, zipfile.ZipFile(file, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return file.getvalue()


def with_graph(archive, old, new):
    return rewritten(
        archive, lambda name, text: text.replace(old, new) if "models/" in name else text
    )


def mlp():
    layers = (nn.Sequential(nn.Linear(32, 32), nn.ReLU()) for _ in range(2))
    return Calls(lambda m, x: m.layers(x).sum(), layers=nn.Sequential(*layers))


@pytest.fixture(scope="module")
def archive():
    return saved(mlp(), torch.ones(64, 32), dynamic_shapes=(({0: torch.export.Dim.AUTO},),))


@pytest.fixture(params=["module", "file"])
def read(request, load):
    """Either way to a module's graph."""
    if request.param == "module":
        return from_torch
    return lambda module, *inputs, **options: load(saved(module, *inputs), **options)


def mixed(m, image):
    rows = m.up(m.down(image)).flatten(2)
    rows = m.memory(m.project(rows))[0]
    heads = rows.unflatten(-1, (2, 32)).transpose(1, 2)
    heads = functional.scaled_dot_product_attention(heads, heads, heads)
    return torch.einsum("bhij,bhkj->bhik", heads, heads) @ heads


def mixed_model():
    convolutions = {"down": nn.Conv2d(8, 32, 3, groups=2), "up": nn.ConvTranspose2d(32, 4, 3)}
    return Calls(mixed, **convolutions, project=nn.Linear(64, 64), memory=nn.LSTM(64, 64))


def counted(module, x, backward):
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter:
        output = module.to("meta")(x.to("meta"))
        if backward:
            output.sum().backward()
    return counter.get_total_flops()


def test_flops_agree_with_pytorchs_counter(read, counting):
    x = torch.ones(2, 8, 8, 8)
    problem = read(mixed_model(), x, platform=counting)
    assert problem.times[:, 0].sum() == pytest.approx(counted(mixed_model(), x, False), rel=0.02)
    assert not any("not known" in note for note in problem.notes)


def test_the_flops_of_a_backward_pass_agree_too(counting):
    x = torch.ones(2, 8, 8, 8)
    ours = from_torch(mixed_model(), x, backward=True, platform=counting).times[:, 0].sum()
    assert ours == pytest.approx(counted(mixed_model(), x, True), rel=0.05)


def test_scopes_are_the_modules_names(read):
    problem = read(mlp(), torch.ones(64, 32), times={"relu_1": 7})
    assert problem.ids[-2:] == ("layers/1/1/relu_1", "sum_0") and problem.times[-2, 0] == 7
    assert jaxsched.group(problem, 2).ids == ("layers/0", "layers/1", "sum_0")
    assert peak(problem) == 4 * (2 * 33 * 32 + 3 * 64 * 32)  # weights, the input and two tensors


def test_a_backward_pass_holds_what_autograd_saves_and_ends_in_the_gradients():
    model, x, storages = mlp(), torch.ones(64, 32), {}

    def note(tensor):
        storages[tensor.data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model(x)
    for given in x, *model.parameters():
        storages.pop(given.data_ptr(), None)
    with torch.no_grad():
        problem = from_torch(model, x, backward=True)
    turn = problem.ids.index("ones_like_0")
    held = [r for r in problem.results if r.producer < turn - 1 < max(r.readers, default=0)]
    assert [r.size["memory"] for r in held] == list(storages.values()) == [4 * 64 * 32] * 2
    outputs = sum(r.size["memory"] for r in problem.results if not r.readers)
    assert outputs == 4 + sum(weight.nbytes for weight in model.parameters())
    assert jaxsched.group(problem, 2).ids[-2:] == ("backward(layers)/1", "backward(layers)/0")
    assert all(weight.grad is None for weight in model.parameters())


def allocated(step):
    """The most bytes that PyTorch's allocator holds at once for `step()`."""
    with torch.profiler.profile(profile_memory=True) as profile:
        step()
    events = (e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]")
    return max(accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())))


def test_the_peak_of_a_training_step_is_near_that_of_a_real_one():
    layers = (nn.TransformerEncoderLayer(64, 4, 256, 0.0, batch_first=True) for _ in range(2))
    model, x = (
        Calls(lambda m, x: m.all(x).sum(), all=nn.Sequential(*layers)),
        torch.ones(32, 64, 64),
    )
    given = sum(tensor.nbytes for tensor in (x, *model.parameters()))
    real = given + allocated(lambda: model(x).backward())
    assert peak(from_torch(model, x, backward=True)) == pytest.approx(real, rel=0.15)


def test_a_write_in_place_waits_for_reads_and_takes_no_room(read, graph_of):
    def fn(_, x):
        y = x.cumsum(0)
        with torch.no_grad():
            before = y.t().sum()
        y[:2].zero_()
        return before + y.mean()

    problem = read(Calls(fn), torch.ones(8, 8))
    edges = graph_of(problem)[1]
    assert (edges["sum_0", "zero__0"], edges["zero__0", "mean_0"]) == (0, 256)
    large = [r for r in problem.results if r.size["memory"] > 4]
    assert large == [("cumsum_0 float32[8,8]", 0, (1, 2, 3), {"memory": 256})]


@pytest.mark.parametrize(
    ("fn", "copies"),
    [
        (lambda y: y.reshape(-1).contiguous().float(), 0),
        (lambda y: functional.dropout(y, training=False).chunk(2)[0].expand(3, 4, 8), 0),
        (lambda y: y.t().reshape(-1), 1),
        (lambda y: y.t().contiguous(), 1),
        (lambda y: y.double(), 1),
    ],
)
def test_a_view_is_told_from_a_copy(read, fn, copies):
    x = torch.ones(8, 8)
    assert (fn(x).data_ptr() != x.data_ptr()) == copies
    problem = read(Calls(lambda _, x: fn(x.cumsum(0)).sum()), x)
    assert problem.num_tasks == len(problem.results) == 2 + copies


def test_a_tied_weight_is_kept_once(read):
    model = nn.Sequential(nn.Embedding(100, 8), nn.Linear(8, 100, bias=False))
    model[1].weight = model[0].weight
    (tied,) = read(model, torch.zeros(4, dtype=torch.long)).shared
    assert tied.name.endswith(".weight") and tied[1:] == ({"memory": 3200}, (0, 1))


def test_a_branch_is_one_task_of_unknown_cost(read):
    model = Calls(lambda _, x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)))
    problem = read(model, torch.ones(4))
    assert problem.ids[-1] == "cond_0" and any("cost of cond" in note for note in problem.notes)


def test_tensors_that_fit_on_no_device_are_refused_by_name(read):
    outer = Calls(lambda _, x: torch.outer(x, x).sum())
    with pytest.raises(InputError, match=r"'\w+_0 float32\[100000,100000\]' is 40 GB.* has 1 GB"):
        read(outer, torch.empty(100_000, device="meta"), devices="gpu:1", capacity="memory=1GB")


def test_a_training_step_with_a_tensor_of_537_mb_is_refused_on_gpus_of_400_mb():
    with torch.device("meta"):
        layer = nn.TransformerEncoderLayer(512, 8, batch_first=True)
        model = nn.Sequential(nn.Embedding(32768, 512), layer, nn.Linear(512, 32768))
        tokens = torch.zeros(8, 512, dtype=torch.long)
    with pytest.raises(
        InputError, match=r"'2/addmm_3 float32\[4096,32768\]' is 536.8.* has 400 MB"
    ):
        from_torch(model, tokens, backward=True, devices="gpu:4", capacity="memory=400MB")


def test_a_shape_that_depends_on_the_data_is_refused(read):
    with pytest.raises(InputError, match="depends on the data"):
        read(Calls(lambda _, x: x[x > 0]), torch.ones(4))


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.Linear(5, 5), "Linear: PyTorch cannot trace it on these inputs: .*reduction dim"),
        (nn.ReLU(), "no output requires a gradient"),
        (torch.relu, "no torch.nn.Module"),
    ],
)
def test_a_module_that_cannot_be_traced(module, message, caplog, monkeypatch):
    log = logging.getLogger("torch._subclasses.fake_tensor")
    monkeypatch.setattr(log, "handlers", [caplog.handler])
    with pytest.raises(InputError, match=message):
        from_torch(module, torch.ones(2, 4), backward=True)
    assert "Traceback" not in caplog.text and not log.filters


def test_without_pytorch_files_are_read_and_modules_name_the_extra(archive, load, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "jaxsched.formats.graphs.pytorch.tracing", raising=False)
    problem = load(gzip.compress(archive))
    assert problem.results[0].name == "layers/0/0/linear_0 float32[64,32]"
    assert any("dynamic dimensions" in note for note in problem.notes)
    with pytest.raises(InputError, match=r"jaxsched\[torch\]"):
        from_torch(None)


def test_a_file_cannot_run_code(archive, load, tmp_path):
    mark = tmp_path / "mark"

    class Marks:
        def __reduce__(self):
            return open, (str(mark), "w")

    def trapped(name, content):
        if name.endswith("config.json"):
            return content.replace(b'"use_pickle": false', b'"use_pickle": true')
        return pickle.dumps(Marks()) if "/data/" in name else content

    call = json.dumps(f"open({str(mark)!r}, 'w') and Symbol(")[1:-1].encode()
    hostile = with_graph(rewritten(archive, trapped), b"Symbol(", call)
    assert call in hostile and load(hostile).ids == load(archive).ids
    assert not mark.exists()


def test_weights_do_not_count_towards_the_limit_of_a_file(archive, load, monkeypatch):
    heavy = rewritten(archive, lambda name, data: bytes(10**5) if "/weight_" in name else data)
    monkeypatch.setitem(LIMITS, "bytes", 10**5)
    assert load(heavy).num_tasks == 5


def test_a_damaged_graph_loads_or_is_refused(archive, load):
    def fields(tree):
        for key in tree if isinstance(tree, dict) else range(len(tree)):
            yield tree, key
            yield from fields(tree[key]) if isinstance(tree[key], dict | list) else ()

    def damaged(name, content):
        if "models/" not in name:
            return content
        program = json.loads(content)
        holder, key = rng.choice(list(fields(program)))
        holder[key] = rng.choice([None, -1, 2**70, 1.5, "a", [], {}, [1], True])
        return json.dumps(program)

    rng, refused = random.Random(0), 0
    for _ in range(100):
        try:
            load(rewritten(archive, damaged))
        except InputError:
            refused += 1
    assert 0 < refused < 100


def test_files_that_cannot_be_read(archive, load, refusal):
    checkpoint, several = BytesIO(), BytesIO(rewritten(archive, lambda _, content: content))
    torch.save(mlp().state_dict(), checkpoint)
    with zipfile.ZipFile(several, "a") as opened:
        opened.writestr("archive/models/other.json", "{}")
    assert "save it with torch.export.save" in refusal(checkpoint.getvalue())
    assert "cut off" in refusal(archive[:-100])
    assert "choose one with --graph-name" in refusal(several.getvalue())
    assert load(several.getvalue(), graph_name="model").num_tasks == 5
    assert "not an archive" in refusal("digraph {a}", format="pt2")
    assert "version 9" in refusal(with_graph(archive, b'"major": 8', b'"major": 9'))
    damaged = refusal(with_graph(archive, b'"target"', b'"aim"'))
    assert damaged.startswith("graph.nodes[0]: the exported program is damaged")

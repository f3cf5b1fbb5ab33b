"""The audit leaves every tensor as it was, and takes the blame for its own failures."""

import collections
import copy
import dataclasses
import logging
import threading
import types

import pytest
import torch
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor

from compat_nvtx.audit import AuditError, api, audit, findings, state
from compat_nvtx.audit.internals import eager_ops, tensors
from support.versions import needs

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
X = torch.ones(2, 2)


class Subclass(torch.Tensor):
    pass


class OwnParameter(nn.Parameter):
    pass


def inference():
    with torch.inference_mode():
        return torch.eye(2)


def quantized(scale=0.1):
    return torch.quantize_per_tensor(torch.eye(2) * scale * 10, scale, 0, torch.qint8)


def double(tensor):
    tensor.mul_(2)


KINDS = {
    "quantized": (quantized, lambda t: t.copy_(quantized(0.3)), torch.dequantize),
    "expanded NaNs": (
        lambda: torch.full((1, 2), torch.nan).expand(2, 2),
        lambda t: t[0].zero_(),
        torch.isnan,
    ),
    "float8": (lambda: X.to(torch.float8_e4m3fn), lambda t: t.zero_(), torch.Tensor.float),
    "conjugate": (lambda: (X * 1j).conj(), double, torch.Tensor.resolve_conj),
    "sparse": (torch.eye(2).to_sparse, double, torch.Tensor.to_dense),
    "sparse, filled": (torch.eye(2).to_sparse, lambda t: t.add_(X.to_sparse()), torch.Tensor.to_dense),
    "compressed": (torch.eye(2).to_sparse_csr, lambda t: double(t.values()), torch.Tensor.to_dense),
    "compressed, filled": (
        torch.eye(2).to_sparse_csr,
        lambda t: t.add_(X.to_sparse_csr()),
        torch.Tensor.to_dense,
    ),
    "nested": (lambda: torch.nested.nested_tensor([X, X[:1]]), double, lambda t: t.values()),
    "jagged": (
        lambda: torch.nested.nested_tensor([X, X[:1]], layout=torch.jagged),
        lambda t: double(t.values()),
        lambda t: t.values(),
    ),
    "mkldnn": (X.to_mkldnn, double, torch.Tensor.to_dense),
    "inference": (inference, torch.inference_mode()(double), None),
    "subclass": (lambda: X.clone().as_subclass(Subclass), double, None),
    "parameter's subclass": (lambda: OwnParameter(X.clone()), lambda t: double(t.data), None),
    "wrapper": (lambda: TwoTensor(X.clone(), X.clone()), double, lambda t: t.b),
    "slice": (lambda: torch.arange(100.0)[10:50:7], double, None),
    "resized": (X.clone, lambda t: t.resize_(9).zero_(), None),
    "transposed": (lambda: torch.arange(4.0).view(2, 2), lambda t: t.t_(), None),
    "cast": (lambda: nn.Parameter(X.clone()), lambda t: setattr(t, "data", t.data.half() * 2), None),
    "freed": (X.clone, lambda t: t.untyped_storage().resize_(0), lambda t: X * t.untyped_storage().nbytes()),
}


@pytest.mark.parametrize(("make", "change", "read"), KINDS.values(), ids=KINDS)
def test_every_kind_of_tensor(make, change, read):
    def values():
        return (read or torch.Tensor.detach)(held).tolist(), held.dtype

    held, changed = make(), []
    before = values()

    @torch.compiler.disable
    def meddle():
        change(held)
        changed.append(values() != before)

    report = audit(lambda x: (meddle(), x + 1)[1], X)
    assert changed == [True] and values() == before and report.warnings == ()


@dataclasses.dataclass(slots=True)
class Slotted:
    value: object


PLACES = {
    "list": (lambda t: [t], lambda held: held[0]),
    "dict in a tuple": (lambda t: ({"a": t},), lambda held: held[0]["a"]),
    "deque": (lambda t: collections.deque([t]), lambda held: held[0]),
    "set": (lambda t: {t}, lambda held: next(iter(held))),
    "namespace": (lambda t: types.SimpleNamespace(a=t), lambda held: held.a),
    "thread's own": (lambda t: (local := threading.local(), setattr(local, "a", t))[0], lambda held: held.a),
    "slots": (Slotted, lambda held: held.value),
    "class": (lambda t: type("Held", (), {"a": t})(), lambda held: held.a),
    "closure": (lambda t: lambda: t, lambda held: held()),
    "default": (lambda t: lambda *, a=t: a, lambda held: held()),
    "deep": (lambda t: [[[[[[[[[[t]]]]]]]]]], lambda held: held[0][0][0][0][0][0][0][0][0][0]),
    "unregistered module": (lambda t: [nn.ParameterList([t])], lambda held: held[0][0].data),
}


@pytest.mark.parametrize(("hold", "find"), PLACES.values(), ids=PLACES)
def test_wherever_the_model_holds_it(hold, find):
    class Model(nn.Module):
        @torch.compiler.disable
        def meddle(self):
            double(find(self.held))

        def forward(self, x):
            self.meddle()
            return x + 1

    model = Model()
    model.held = hold(X.clone())
    audit(model, X)
    assert find(model.held).equal(X)
    model(X)
    assert find(model.held).equal(2 * X)


def test_a_cache_that_grows_is_emptied_and_a_log_is_kept(caplog):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.cache, self.sizes = types.SimpleNamespace(layers=[Slotted(None)], length={"n": 0}), []
            self.generator, self.log = torch.Generator(), logging.getLogger("audited")
            self.register_buffer("mean", torch.zeros(2))
            self.lazy = nn.LazyLinear(2)

        @torch.compiler.disable
        def remember(self, x):
            self.cache.layers[0].value = torch.rand(2, generator=self.generator)
            self.cache.length["n"] += 1
            self.sizes.append(len(x))
            self.mean += self.lazy(x).mean(0)
            self.log.warning("called")
            calls.append("called")

        def forward(self, x):
            self.remember(x)
            return x + 1

    model, calls = Model(), []
    random = model.generator.get_state()
    assert audit(model, X).warnings == ()
    assert (model.cache.layers[0].value, model.cache.length, model.sizes) == (None, {"n": 0}, [])
    assert model.generator.get_state().equal(random) and model.mean.grad_fn is None and not model.mean.any()
    assert type(model.lazy) is nn.LazyLinear and model.lazy.has_uninitialized_params()
    assert calls == ["called"] and "called" in caplog.text
    assert model.lazy(torch.ones(5)).shape == (2,)


def test_a_cache_that_a_function_closes_over():
    cache, window = Slotted(None), [X]

    def model(x):
        cache.value = x + 1
        window.append(cache.value)
        return cache.value

    audit(model, X)
    assert cache.value is None and len(window) == 1


def test_what_is_set_up_once_stays_set_up():
    ready, weight, registry = False, None, {}

    @torch.compiler.disable
    def set_up():
        nonlocal ready, weight
        if not ready:
            ready, weight, registry["layer"] = True, torch.eye(2), nn.Linear(2, 2)

    def model(x):
        set_up()
        return registry["layer"](x @ weight)

    audit(model, X)
    assert model(X).shape == X.shape


def test_a_running_loader_is_not_wound_back():
    class Trainer:
        def __init__(self):
            self.batches = iter(torch.utils.data.DataLoader(torch.arange(6.0), num_workers=1))

        def step(self):
            return torch.compiler.disable(lambda: next(self.batches))() + 1

    audit((trainer := Trainer()).step)
    assert [batch.item() for batch in trainer.batches] == [1, 2, 3, 4, 5]


def test_a_tensor_with_no_memory():
    model, x = nn.Linear(2, 2), torch.ones(2, requires_grad=True)
    (model.zeros,) = torch.autograd.grad(x.sgn().sum(), x)
    assert audit(model, X).warnings == ()


@needs("torch<2.16", "this torch has no TorchScript")
def test_a_scripted_module():
    norm = torch.jit.script(nn.BatchNorm1d(2))
    audit(lambda x: torch.compiler.disable(lambda x: norm(x))(x + 1), X)
    assert not norm.running_mean.any()


def test_an_optimizers_state():
    model = nn.Linear(2, 2)
    optimizer, before = torch.optim.Adam(model.parameters()), copy.deepcopy(model)

    def step(x):
        model(x).sum().backward()
        optimizer.step()

    audit(step, X)
    assert not optimizer.state and model.weight.equal(before.weight) and model.weight.grad is None


def test_what_cannot_be_restored_is_named_and_the_verdict_stands(monkeypatch):
    monkeypatch.setattr(tensors, "save", lambda tensor: lambda: 1 / 0)
    report = audit(nn.Linear(2, 2), X)
    assert report.ok and "could not restore a Parameter: ZeroDivisionError" in str(report)


def test_the_limit_of_objects(monkeypatch):
    monkeypatch.setattr(state, "MAX_OBJECTS", 100)
    model = nn.Sequential(nn.Sequential(nn.BatchNorm1d(2)))
    model.data = [[] for _ in range(200)]
    report = audit(model, X)
    assert not model[0][0].running_mean.any()
    assert report.ok and "more than 100 objects" in report.warnings[0]


@pytest.mark.parametrize(
    ("owner", "name"),
    [(api, "preserved"), (eager_ops, "_count"), (findings.Findings, "add"), (findings.Findings, "breaks")],
)
def test_its_own_failure_is_not_the_models(owner, name, monkeypatch):
    monkeypatch.setattr(owner, name, None)
    with pytest.raises(AuditError, match=r"^the audit itself failed"):
        audit(lambda x: x + 1, X)

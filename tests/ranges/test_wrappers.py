"""On, off and both null contexts accept the same things, and give the same results."""

import copy
import functools
import inspect
import pickle
import types

import cloudpickle
import pytest
import torch
from torch.testing import assert_close

import compat_nvtx
from compat_nvtx import NullContextDecoratorCompat, nullcontext_decorator
from compat_nvtx.environment import TORCH
from compat_nvtx.ranges import null_generator
from support import processes
from support.observe import assert_same, observe
from support.program_files import copy_program, programs_beside
from support.versions import needs, skip_unless

PROGRAMS = programs_beside(__file__)
LIVE = compat_nvtx.IMPLEMENTATION == "live"
pytestmark = pytest.mark.modes("on", "off")
X = torch.ones(2, requires_grad=True)


@pytest.fixture(params=["chosen", "other"])
def R(request):
    """While on, the other is one null context, and while off, the one that was not chosen."""
    nulls = [
        each
        for each in (nullcontext_decorator, NullContextDecoratorCompat)
        if each != compat_nvtx.NVTXRangeDecorator
    ]
    return compat_nvtx.NVTXRangeDecorator if request.param == "chosen" else nulls[0]


def is_live(R):
    return LIVE and R == compat_nvtx.NVTXRangeDecorator


def double(x):
    return 2 * x


@pytest.mark.parametrize(
    ("decorate", "name"),
    [
        (lambda R: R(double, color="red"), "double"),
        (lambda R: R(double, message="named"), "named"),
        (lambda R: R(double, 1, other=2), "double"),
        (lambda R: R(msg=double), "double"),
        (lambda R: R("a")(function=double), "a"),
        (lambda R: R("a")()(double), "a"),
        (lambda R: R(R("a"), color="red")(double), "a"),
    ],
)
def test_ways_to_decorate(decorate, name, R, pushed):
    def model(x):
        return decorate(R)(x)

    torch.compiler.reset()
    assert model(X).sum() == torch.compile(model, backend="eager", fullgraph=True)(X).sum() == 4
    assert pushed == [name] * is_live(R) * (1 + (TORCH >= (2, 6)))


@pytest.mark.may_warn("a decorated class gets no range")
def test_a_class_is_decorated_by_the_at_sign_and_is_otherwise_a_name(R, pushed):
    @functools.total_ordering
    @R
    class Model:
        def __lt__(self, other):
            return False

    kept = R(Model)
    with R(Model), kept:
        assert isinstance(Model, type) and R(Model)(double)(1) == 2
    assert pushed == [str(Model)] * 3 * is_live(R)


class Doubling:
    def __get__(self, instance, owner):
        return 2


@pytest.mark.parametrize("bare", [True, False])
def test_descriptors(bare, R, pushed, warned):
    decorate = R if bare else R("named")

    class Owner:
        def add(self, a, b):
            return a + b

        partial = decorate(functools.partialmethod(add, 1))
        cached = decorate(functools.cached_property(lambda self: 2))
        write_only = decorate(property(None, add))
        static = decorate(staticmethod(double))
        free = decorate(double)
        other = decorate(Doubling())

        def __rmul__(self, factor):
            return factor

    owner = Owner()
    assert (owner.partial(1), owner.cached, owner.cached, owner.static(1), owner.free(), owner.other) == (
        2,
    ) * 6
    assert Owner.write_only.fget is None and len(pushed) == 4 * is_live(R) and len(warned()) == is_live(R)


def test_a_module_that_was_taken_for_a_name_is_not_dropped_in_silence(R, warned):
    assert R(torch.nn.Tanh())(X) is X and "NVTXRangeDecorator()(module)" in warned()[0]


@functools.lru_cache
def cached(x):
    return 2 * x


@pytest.mark.parametrize(
    "function", [torch.nn.functional.relu, double, cached, torch.relu, torch.Tensor.relu]
)
@pytest.mark.parametrize(
    "clone",
    [copy.copy, copy.deepcopy, *(lambda f, by=by: pickle.loads(by.dumps(f)) for by in (pickle, cloudpickle))],
)
def test_a_function_that_lives_on_under_its_name_can_be_copied(function, clone, pushed):
    R = compat_nvtx.NVTXRangeDecorator
    assert_close(clone(R("outer")(R("inner")(function)))(X), function(X))
    assert pushed == ["outer", "inner"] * LIVE


def test_a_function_that_is_put_in_its_own_place_pickles_by_name(monkeypatch, R):
    monkeypatch.setitem(globals(), "double", R("a")(double))
    assert pickle.loads(pickle.dumps(double)) is double and inspect.isfunction(double)


def test_a_decorated_library_function_is_as_good_as_a_function(R):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.act = R("act")(double)

        def forward(self, x):
            return self.act(x)

    Model.late = R("late")(double)
    assert isinstance(Model().late, types.MethodType)
    assert torch.fx.symbolic_trace(Model())(X).sum() == 4
    if TORCH < (2, 16):
        assert torch.jit.script(Model())(X).sum() == 4


TORCHS = {
    "no_grad": torch.no_grad(),
    "enable_grad": torch.enable_grad(),
    "inference_mode": torch.inference_mode(),
    "autocast": torch.autocast("cpu"),
    "compile": lambda function: torch.compile(function, backend="eager"),
    "disable": torch.compiler.disable,
    "vmap": torch.vmap,
}


@pytest.mark.parametrize("use", ["compiled itself", "called", "as forward"])
@pytest.mark.parametrize("place", ["above", "below"])
@pytest.mark.parametrize("theirs", TORCHS)
@pytest.mark.modes("on")  # while off, the decorator returns the very same function
def test_beside_torchs_own_decorators(theirs, place, use, pushed):
    if (theirs, use) == ("vmap", "as forward"):
        pytest.skip("vmap cannot map over self")
    if (theirs, place) == ("compile", "below") and use != "compiled itself":
        first_right = "2.8" if use == "as forward" else "2.6"
        skip_unless(needs(f"torch>={first_right}", "this torch guards on the wrong closure of any decorator"))

    def build(ours):
        first, second = (TORCHS[theirs], ours) if place == "above" else (ours, TORCHS[theirs])

        class Model(torch.nn.Module):
            forward = second(first(lambda self, x: x.sin()))

        function = second(first(lambda x: x.sin()))
        models = {"compiled itself": function, "called": lambda x: function(x + 1) * 2, "as forward": Model()}
        return models[use], [(torch.ones(2),)]

    twin = observe(lambda: build(lambda function: function))
    seen = observe(lambda: build(compat_nvtx.NVTXRangeDecorator("a")))
    assert seen.graphs == twin.graphs and (pushed or TORCH < (2, 6) or theirs == "vmap")
    assert_close(seen.results, twin.results)


@pytest.mark.parametrize(
    "function", [torch.sin, torch.nn.functional.relu, functools.partial(torch.add, other=1)]
)
def test_compiling_a_decorated_function_of_torchs(function, R):
    if function is torch.nn.functional.relu:
        skip_unless(needs("torch>=2.10", "this torch cannot compile the twin"))
    assert_same(observe(lambda: (R("a")(function), [(X,)])), observe(lambda: (function, [(X,)])))


def test_twenty_importable_functions_all_compile(monkeypatch):
    for number in range(20):
        scope = {}
        exec(compile(f"def function_{number}(x): return x + {number}", __file__, "exec"), globals(), scope)
        monkeypatch.setitem(globals(), *scope.popitem())
    functions = [compat_nvtx.NVTXRangeDecorator("a")(globals()[f"function_{number}"]) for number in range(20)]
    assert len(observe(lambda: (functions, [(X,)])).graphs) == 20


def test_a_frame_without_ops_gives_no_graph(R):
    def model(x):
        compat_nvtx.mark("a")
        with R("a"):
            return R("b")(lambda: x)()

    assert observe(lambda: (model, [(X,)])).graphs == []


@needs("python!=3.12.0,!=3.12.1,!=3.12.2", "this Python has a low, fixed limit")
def test_a_recursion_as_deep_as_the_twins(R):
    def plain(x, depth):
        return plain(x + 1, depth - 1) if depth else x

    @R("level")
    def deep(x, depth):
        return deep(x + 1, depth - 1) if depth else x

    assert_same(
        observe(lambda: (lambda x: deep(x, 45), [(X,)])), observe(lambda: (lambda x: plain(x, 45), [(X,)]))
    )


def test_the_generator_is_suspended_while_the_body_runs():
    kept = nullcontext_decorator("a")
    for _ in range(2):
        with pytest.raises(KeyError), kept, kept:
            running = null_generator._suspended.copy()
            assert list(map(inspect.getgeneratorstate, running)) == [inspect.GEN_SUSPENDED] * 2
            raise KeyError
        assert list(map(inspect.getgeneratorstate, running)) == [inspect.GEN_CLOSED] * 2


PRECOMPILED = PROGRAMS / "precompiled.py"


@pytest.mark.fresh
@pytest.mark.modes("on")
@needs("torch>=2.11", "this torch does not save precompiled code on request")
def test_precompile_caches_serve_on_and_off(tmp_path):
    copy_program(PRECOMPILED, tmp_path)
    for on, is_warm in [(False, False), (True, False), (True, True), (False, True)]:
        settings = {"COMPAT_NVTX_TIMING": str(int(on)), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
        done = processes.run("job.py", cwd=tmp_path, on=on, **settings)
        assert done.stdout.split() == ["2.0", str(is_warm)] and ("  decorated " in done.stderr) == on


@pytest.mark.parametrize("name", sorted(set(compat_nvtx.__all__) - {"IMPLEMENTATION"}))
def test_cloudpickle_stores_our_functions_by_name(name):
    assert b"CodeType" not in (stored := cloudpickle.dumps(getattr(compat_nvtx, name))) and len(stored) < 400


def scaled(module, x):
    return x * 3


def on_a_class(decorate):
    class Block(torch.nn.Module):
        act = staticmethod(decorate(double))
        three = property(decorate(three))

    Block.forward = decorate(scaled)
    block = Block()
    return lambda x: block.act(block(x)) * block.three


def allowed(x):
    return x.sin().cos()


def three(module):
    return 3


def in_place(decorate):
    linear = torch.nn.Linear(2, 2)
    linear.forward = decorate(linear.forward)
    return linear


def used(use):
    def build(decorate):
        function = decorate(double)
        return lambda x: use(function, x)

    return build


USES = {
    "on a class": on_a_class,
    "a module's forward, in place": in_place,
    "isinstance": used(lambda f, x: f(x) + isinstance(f, types.FunctionType) + callable(f)),
    "no_grad": used(lambda f, x: torch.no_grad()(f)(x) + x),
    "jacrev": used(lambda f, x: torch.func.jacrev(f)(x)),
    "defaults": lambda decorate: (lambda relu: lambda x: relu(x))(decorate(torch.nn.functional.relu)),
    "on a module": lambda decorate: torch.nn.TransformerEncoderLayer(
        2, 1, 2, 0, decorate(torch.nn.functional.relu)
    ),
    "allow_in_graph": lambda decorate: (lambda f: lambda x: f(x))(
        torch.compiler.allow_in_graph(decorate(allowed))
    ),
    "vmap": used(lambda f, x: torch.vmap(f)(x)),
    "cond": used(lambda f, x: torch.cond(x.sum() > 0, f, f, (x,))),
}


@pytest.mark.modes("on")
@pytest.mark.may_warn("runs a subgraph")
@pytest.mark.parametrize("use", USES)
def test_dynamo_takes_any_decorated_callable_for_the_bare_one(use):
    seen, twin = (
        observe(lambda decorate=decorate: (USES[use](decorate), [(torch.ones(1, 2),)] * 2))
        for decorate in (compat_nvtx.NVTXRangeDecorator("a"), lambda function: function)
    )
    assert_same(seen, twin)

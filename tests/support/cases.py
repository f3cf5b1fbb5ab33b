"""Annotated models. Each case returns a model, or a list of them, and the arguments of its calls."""

import enum
import functools

import torch
from torch import nn
from torch.utils import checkpoint as checkpointing

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import mark, range_end, range_pop, range_push, range_start

CASES = {}


def case(*traits, since=(2, 4)):
    """Traits: the model has ``breaks`` of its own; it is ``plain`` enough for every tracer, or
    ``scriptable``; it enters a ``kept`` range; it has ``many graphs``."""

    def register(build):
        CASES[build.__name__] = (set(traits), since)
        return build

    return register


def tensor(rows=2):
    return torch.randn(rows, 4, requires_grad=True)


def once(model):
    return model, [(tensor(),)]


def own_break():
    torch._dynamo.graph_break()


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)


@case("plain", "scriptable")
def decorated_methods():
    cosine = torch.cos  # jit.script has to find this in the closure, and `torch` in the globals

    class Model(Base):
        @R("forward")
        def forward(self, x):
            return cosine(self.helper(torch.sin(x)))

        @R
        def helper(self, x, scale: float = 3.0):
            return self.linear(x) * scale

    return once(Model())


@R("free")
def free_function(x):
    return torch.sin(x)


@case("plain", "scriptable")
def decorated_free_function():
    class Model(Base):
        def __init__(self):
            super().__init__()
            self.stored = free_function

        def forward(self, x):
            return self.stored(self.linear(free_function(x)))

    return once(Model())


@case("plain")
def decorated_static_and_class_methods():
    class Model(Base):
        @R("above")
        @staticmethod
        def first(x):
            return x.sin()

        @staticmethod
        @R("below")
        def second(x):
            return x.cos()

        @R()
        @classmethod
        def third(cls, x):
            return cls.second(x)

        def forward(self, x):
            return self.third(self.second(self.linear(self.first(x))))

    return once(Model())


@case("plain")
def decorated_keyword_only_forward():
    class Model(Base):
        @R("forward")
        def forward(self, x, *, scale=2.0):
            return self.linear(x) * scale

    return once(Model())


@case("plain")
def decorated_call():
    class Activation:
        @R("call")
        def __call__(self, x):
            return x.sin()

    class Model(Base):
        def __init__(self):
            super().__init__()
            self.activation = Activation()

        def forward(self, x):
            return self.activation(self.linear(x))

    return once(Model())


@case(since=(2, 5))
def decorated_module_call():
    class Inner(Base):
        @R("call")
        def __call__(self, x):
            return self.linear(x).sin()

    inner = Inner()
    return once(lambda x: inner(x).cos())


@case("plain")
def decorated_other_callables():
    class Model(Base):
        def __init__(self):
            super().__init__()
            self.builtin = R("builtin")(torch.sin)
            self.partial = R("partial")(functools.partial(torch.add, other=1))
            self.bound = R("bound")(self.method)
            self.module = R("module")(nn.Tanh())

        def method(self, x):
            return self.linear(x)

        def forward(self, x):
            return self.module(self.bound(self.partial(self.builtin(x))))

    return once(Model())


@case()
def decorated_beside_no_grad():
    class Model(Base):
        @R("above")
        @torch.no_grad()
        def first(self, x):
            return x.sin()

        @torch.no_grad()
        @R("below")
        def second(self, x):
            return x.cos()

        def forward(self, x):
            return self.linear(x) + self.first(x) + self.second(x)

    return once(Model())


@case("plain")
def decorated_generator():
    class Model(Base):
        @R("parts")
        def parts(self, x):
            yield x.sin()
            yield self.linear(x)

        def forward(self, x):
            for part in self.parts(x):
                x = x + part
            return x

    return once(Model())


@case("many graphs")
def twenty_decorated_functions():
    functions = []
    for number in range(20):
        scope = {}
        exec(compile(f"def function(x): return x + {number}", __file__, "exec"), globals(), scope)
        functions.append(R(f"function {number}")(scope["function"]))
    return once(functions)


@case("plain")
def nested_with_and_control_flow():
    class Model(Base):
        def forward(self, x):
            with R("outer"), R("beside"):
                for i in range(5):
                    with R(f"block {i}"):
                        if i == 1:
                            continue
                        if i == 3:
                            break
                        with R("outer"):
                            x = self.linear(x)
                with R("return"):
                    return x.sin()

    return once(Model())


class Stage(enum.Enum):
    FIRST = 1


@case("plain")
def odd_names_and_keywords():
    class Model(Base):
        def forward(self, x):
            with R("a b::c.d {e} é 日本 \"'\\\n"), R(None), R(7), R(Stage.FIRST), R("{} {}", 1), R(self):
                x = self.linear(x)
            with R(message="m", color="red", domain="d", category=3, payload=1.5), R("{a}", a=x.dtype):
                x = x.sin()
            with R("{} {}", x.shape, x), R("{0[0]}", x), R("{:.2f}", x.requires_grad), R("t", payload=x):
                return x.cos()

    return once(Model())


@case("plain")
def markers():
    class Model(Base):
        def forward(self, x):
            range_push("pushed")
            handle = range_start("started")
            x = self.linear(x)
            mark("instant")
            range_end(handle)
            range_pop()
            return x.sin()

    return once(Model())


@case()
def changing_format_argument():
    def model(x, step, phase):
        with R("step {} of {phase}", step, phase=phase), R(message=phase), R("loss", payload=step):
            range_push("again {}", step)
            x = x.sin()
            range_pop()
            return x

    return model, [(tensor(), step, f"phase {step}") for step in range(12)]


@case()
def symbolic_size_argument():
    def model(x):
        with R("batch {}", x.shape[0]), R("shape {}", x.shape):
            return x.sin()

    return model, [(tensor(rows),) for rows in range(2, 8)]


@case(since=(2, 5))
def blocks_named_from_self():
    class Block(Base):
        def __init__(self, name):
            super().__init__()
            self.name = name

        def forward(self, x):
            with R(self.name):
                return self.linear(x)

    return once([Block(f"block {i}") for i in range(10)])


@case("plain")
def function_decorated_in_forward():
    class Model(Base):
        def forward(self, x):
            @R("named")
            def first(y):
                return self.linear(y)

            @R
            def second(y):
                return y.sin()

            return second(first(x))

    return once(Model())


KEPT = R("global")


@case("plain", "kept")
def kept_ranges():
    class Model(Base):
        def __init__(self):
            super().__init__()
            self.kept = R("attribute")

        def forward(self, x):
            with self.kept, self.kept:
                x = self.linear(x)
            with KEPT:
                return x.sin()

    return once(Model())


@case("breaks", "kept")
def break_inside_kept_range():
    def model(x):
        with KEPT:
            x = x.sin()
            own_break()
            return x.cos()

    return once(model)


@case("breaks")
def break_inside_nested_ranges():
    class Model(Base):
        def forward(self, x):
            with R("outer"):
                x = self.linear(x)
                own_break()
                with R("inner", color="red"):
                    x = x.sin()
                    own_break()
                    x = x.cos()
                    if x.sum() > -100:
                        x = x + 1
                x = x * 2
            return x - 1

    return once(Model())


@case("breaks")
def second_break_inside_nested_ranges():
    def model(x, left):
        x = x + 1
        own_break()
        if left:
            with R("outer"), R("inner"):
                x = x.sin()
                own_break()
                return x.cos()
        with R("right"):
            x = x * 2
            own_break()
            return x - 1

    return model, [(tensor(), True), (tensor(), False)]


@case("breaks")
def break_inside_range_with_changing_name():
    def model(x, step):
        with R("step {}", step):
            x = x.sin()
            own_break()
            x = x.cos()
        with R("after {}", step):
            return x + 1

    return model, [(tensor(), step) for step in range(12)]


@case("breaks")
def break_inside_decorated_helper():
    class Model(Base):
        @R("helper")
        def helper(self, x):
            x = x.sin()
            own_break()
            return x.cos()

        @R("forward")
        def forward(self, x):
            return self.helper(self.linear(x)) + 1

    return once(Model())


@case("breaks")
def range_created_before_a_break():
    def model(x):
        kept = R("later")
        kept_decorator = R("decorator")
        x = x.sin()
        own_break()
        with kept:
            x = x.cos()
            own_break()
            x = x + 1

        @kept_decorator
        def double(y):
            return y * 2

        return double(x)

    return once(model)


@case("breaks")
def break_inside_function_decorated_in_forward():
    def model(x):
        @R("inner")
        def inner(y):
            y = y.sin()
            own_break()
            return y.cos()

        return inner(x + 1) * 2

    return model, [(tensor(),), (tensor(),)]


@case("breaks")
def markers_across_a_break():
    def model(x, step):
        range_push("step {}", step)
        x = x.sin()
        own_break()
        x = x.cos()
        range_pop()
        return x + 1

    return model, [(tensor(), step) for step in range(3)]


@case("breaks", "computes its name")
def range_in_a_function_that_dynamo_gave_up_on():
    def abandoned(x):
        for _ in range(2):
            with R("eager {}", x.sum()):
                own_break()
                x = x.sin()
        return x

    return once(lambda x: abandoned(x + 1) * 2)


def checkpointed(**options):
    class Model(Base):
        @R("part")
        def part(self, x):
            with R("inside"):
                return self.linear(x).sin()

        def forward(self, x):
            with R("outside"):
                return checkpointing.checkpoint(self.part, x, **options).cos()

    return once(Model())


@case()
def reentrant_checkpoint():
    return checkpointed(use_reentrant=True)


@case()
def non_reentrant_checkpoint():
    return checkpointed(use_reentrant=False)


@case(since=(2, 5))
def selective_checkpoint():
    saved = [torch.ops.aten.addmm.default]
    contexts = functools.partial(checkpointing.create_selective_checkpoint_contexts, saved)
    return checkpointed(use_reentrant=False, context_fn=contexts)


class Square(torch.autograd.Function):
    @staticmethod
    @R("square")
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        with R("square's gradient"):
            return grad * 2 * ctx.saved_tensors[0]


@case()
def autograd_function():
    def model(x):
        with R("outside"):
            return Square.apply(x.sin())

    return once(model)


@case()
def cond():
    @R("taken")
    def taken(x):
        return x.sin()

    def other(x):
        with R("other"):
            return x.cos()

    def model(x):
        with R("outside"):
            return torch.cond(x.sum() > 0, taken, other, (x,))

    return model, [(torch.ones(2, 4),), (-torch.ones(2, 4),)]


@case()
def vmap():
    @R("row")
    def row(x):
        with R("inside"):
            return x.sin().sum()

    return once(lambda x: torch.vmap(row)(x))

"""Eager ranges, for test_emitted.py."""

import asyncio
import contextlib
import threading

import numpy
import torch

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import mark, range_end, range_pop, range_push, range_start
from support.scenario import main, scenario


@scenario
def first_push_of_the_process():
    with R("with"):
        range_push("pushed")
    mark("in pushed")
    range_pop()


@scenario
def nesting():
    @R
    def bare():
        with R("step {} of {total}", 1, total=3), kept, kept:
            mark("here")

    kept = R("a b::c.d {e} é 日本")
    with R("outer"):
        bare()


@scenario
def keywords():
    with R(message="styled", color="red", domain="mine", category="io", payload=7):
        pass
    with R("numbered", category=3, payload=numpy.float32(0.5)):
        pass
    with R("bad colour", color="no such colour", domain="mine"):
        pass


@scenario
def odd_names():
    for name, *args in [(7,), (b"bytes",), ("a\0b",), ("\ud800",), ("x" * 10**6,), ("{} {}", 1), (None,)]:
        with R(name, *args):
            pass


@scenario
def markers():
    with R("outer"):
        range_pop()  # nothing was pushed, so this must not close "outer"
        range_push("pushed {}", 1, domain="mine")
        handle = range_start("started")
        range_pop()
        mark("after")
    closer = threading.Thread(target=range_end, args=(handle,))
    closer.start()
    closer.join()


@scenario
def overlapping():
    with R("with"):
        range_push("pushed")
    mark("in pushed")
    with R("second with"):
        range_pop()
        mark("in second with")


@scenario
def exception():
    @R("raises")
    def raises():
        raise KeyError

    with contextlib.suppress(KeyError), R("outer"):
        raises()
    mark("after")


@scenario
def shared_by_threads():
    kept, barrier = R("shared"), threading.Barrier(3)

    def work():
        with kept:
            barrier.wait()

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


@scenario
def tasks():
    @R("long")
    async def long():
        for _ in range(3):
            await asyncio.sleep(0)
        mark("end of long")

    async def short():
        await asyncio.sleep(0)
        with R("short"):
            await asyncio.sleep(0)
            mark("end of short")

    @R("stream")
    async def stream():
        await asyncio.sleep(0)
        mark("in stream")
        yield

    async def both():
        await asyncio.gather(long(), short())
        async for _ in stream():
            mark("consumer")

    asyncio.run(both())


@scenario
def generators():
    @R("generator")
    def numbers():
        while True:
            mark("inside")
            yield

    def spanning():
        with R("spanning"):
            yield

    @contextlib.contextmanager
    def home_made():
        with R("home made"):
            yield

    for generator in (numbers(), spanning()):
        next(generator)
        mark("consumer")
    del generator
    with home_made():
        mark("body")


@scenario
def abandoned_by_dynamo():
    def abandoned(x):
        for i in range(2):
            with R("eager {} {}", i, x.sum()):
                torch._dynamo.graph_break()
        return x

    torch.compile(lambda x: abandoned(x + 1), backend="eager")(torch.ones(1))


@scenario
def while_another_thread_compiles():
    def work():
        with R("beside {}", [1]):
            pass

    def backend(graph, inputs):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        return graph

    torch.compile(lambda x: x + 1, backend=backend)(torch.ones(1))


@scenario
def markers_across_compiled_code():
    @torch.compile(backend="eager", fullgraph=True)
    def closes(x, handle):
        range_pop()
        range_end(handle)
        return x + 1

    @torch.compile(backend="eager", fullgraph=True)
    def opens(x, step):
        x = x + 1
        range_push("opened {}", step)
        return x

    for step in range(2):
        range_push("closed")
        closes(torch.ones(1), range_start("ended"))
        mark("between")
        opens(torch.ones(1), step)
        mark("inside")
        range_pop()


if __name__ == "__main__":
    main()

"""``children.py WAY`` compiles a clean function, and has its children compile one with a graph break."""

import multiprocessing
import subprocess
import sys

import torch


def branching(x):
    x = x.sin()
    if x.sum() > 0:
        x = x + 1
    return x.cos()


def work(fullgraph=False):
    torch.compile(branching, backend="eager", fullgraph=fullgraph)(torch.ones(4))


def main(way):
    torch.compile(lambda x: x / 255, backend="eager")(torch.ones(4))
    if way == "fullgraph":
        work(fullgraph=True)
    elif way == "subprocess":
        subprocess.run([sys.executable, __file__, "child"], check=True)
    elif way == "pool":  # which kills its workers
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(work, [False, False])
    else:
        processes = [multiprocessing.get_context(way).Process(target=work) for _ in range(2)]
        for process in processes:
            process.start()
        for process in processes:
            process.join()


if __name__ == "__main__":
    if sys.argv[1] == "child":
        work()
    else:
        main(sys.argv[1])

"""``ends.py NAME`` runs the job of that name. Each has a way of ending, or of starting processes."""

import ctypes
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import time

import torch

from compat_nvtx import NVTXRangeDecorator as R


def train(steps=4, seconds=0.0):
    model = torch.nn.Linear(8, 2)
    for _ in range(steps):
        model(torch.ones(8))
        time.sleep(seconds)


def with_a_handler_that_defers():
    def save_and_stop(number, frame):
        print("saved")
        if callable(previous):
            previous(number, frame)
        else:
            sys.exit(128 + number)

    previous = signal.signal(signal.SIGTERM, save_and_stop)
    train()
    os.kill(os.getpid(), signal.SIGTERM)
    train()
    print("went on")


def in_a_native_call_that_holds_the_gil():
    train()
    subprocess.Popen(["sh", "-c", f"sleep 0.5; kill {os.getpid()}"])
    lock = ctypes.create_string_buffer(64)
    for _ in range(2):
        ctypes.PyDLL(None).pthread_mutex_lock(lock)


def under_trio():
    import trio

    train()
    trio.run(trio.sleep, 0.01)
    print("done")


class Scale(torch.nn.Module):
    def forward(self, x):
        return x / 255


class Images(torch.utils.data.Dataset):
    transform = Scale()

    def __len__(self):
        return 16

    @R("item")
    def __getitem__(self, index):
        return self.transform(torch.full((8,), float(index)))


def load(epochs, **options):
    model, loader = torch.nn.Linear(8, 2), torch.utils.data.DataLoader(Images(), batch_size=4, **options)
    for _ in range(epochs):
        for batch in loader:
            model(batch).sum().backward()
    return loader


def with_persistent_workers():
    global loader_until_the_exit
    loader_until_the_exit = load(2, num_workers=4, persistent_workers=True)
    multiprocessing.get_context("fork").Process(target=lambda: (time.sleep(1), print("waited for"))).start()


def with_new_workers_in_each_epoch():
    with R("job"):
        load(10, num_workers=2)


def rank(index, crash, loaded):
    train(15, 0.1)
    load(1, num_workers=1, multiprocessing_context="fork")
    loaded.wait()  # a loader's worker lives on for ever if its rank is ended just as it starts
    if index == 1 and crash == "signal":
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.kill(os.getpid(), signal.SIGSEGV)
    if index == 1 and crash == "exception":
        raise ValueError
    time.sleep(600 if crash else 0)


def spawned(crash=""):
    torch.multiprocessing.spawn(rank, (crash, multiprocessing.get_context("spawn").Barrier(2)), nprocs=2)


def that_uses_up_its_memory():
    model, history = torch.nn.Sequential(torch.nn.Linear(16, 256), torch.nn.Tanh()), []
    for step in range(100_000):
        if step == 10:
            with open("/proc/self/statm") as file:
                size = int(file.read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (size + (100 << 20), -1))
        history.append(model(torch.randn(128, 16)).mean())


def that_reads_its_own_file():
    while not os.path.exists("t.json"):
        train(1, 0.05)
    subprocess.run([sys.executable, "-m", "compat_nvtx", "report", "t.json"], check=True)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])

import pickle

import cloudpickle

from compat_nvtx import NVTXRangeDecorator as R


def counted(function):
    function.calls = 0
    return function


@R("a")
@counted
def double(x):
    return 2 * x


assert pickle.loads(pickle.dumps(double)) is double
stored = cloudpickle.dumps(double)
del double
print(pickle.loads(stored)(2))

import sys

import compat_nvtx

# isort: split
from compiler import test_compile

for name in ("nested_with_and_control_flow", "decorated_methods", "break_inside_nested_ranges"):
    test_compile.check(name, "eager")
assert "torch_tensorrt" not in sys.modules
print(compat_nvtx.IMPLEMENTATION)

"""When ranges cannot be carried into compiled code, the model is unharmed and there is one warning."""

import pytest

from support import processes
from support.observe import TORCH

pytestmark = pytest.mark.fresh

CHECK = """
import test_compile
for name in ("nested_with_and_control_flow", "break_inside_nested_ranges", "decorated_methods"):
    test_compile.check(name, "eager")
test_compile.check("decorated_free_function", "inductor")
"""
SABOTAGE = {
    "an Inductor module is gone": "sys.modules['compat_nvtx.compiler.backends.inductor'] = None",
    "Dynamo cannot be patched": "sys.modules['compat_nvtx.compiler.dynamo.range_variable'] = None",
    "tracing fails": "import compat_nvtx.compiler.dynamo.trace as t; t.Trace.bind = None",
    "code generation fails": "import compat_nvtx.compiler.plan.script as s; s.Script.before = None",
}


@pytest.mark.parametrize("sabotage", SABOTAGE if TORCH >= (2, 6) else ["an old torch"])
def test_one_warning_and_the_same_graphs(sabotage):
    code = f"import sys\n{SABOTAGE.get(sabotage, '')}\n{CHECK}"
    stderr = processes.python(code, on=True, TORCHINDUCTOR_FX_GRAPH_CACHE="0").stderr
    assert stderr.count("RuntimeWarning: compat_nvtx") == 1
    assert ("not as expected" if TORCH >= (2, 6) else "need torch 2.6") in stderr

"""Compile a small decoder with vLLM's own stack, on the CPU: ``under_vllm.py LAYERS [before|after]``.

The last argument says when its modules are annotated, relative to its first call. It prints the rows of
its second call, and the number of artifacts that vLLM has compiled.
"""

import json
import sys
import time

import torch
from vllm import config, forward_context, platforms
from vllm.compilation import counter, decorators
from vllm.compilation.passes.utility import fix_functionalization

import compat_nvtx
from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import timing

WIDTH = 4


@torch.library.custom_op("tests::attention", mutates_args=["result"])
def attention(query: torch.Tensor, result: torch.Tensor) -> None:
    time.sleep(0.05)
    result.copy_(query)


class Block(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        self.name = name
        self.query, self.mlp = (torch.nn.Linear(WIDTH, WIDTH) for _ in range(2))

    def forward(self, x):
        with R(self.name):
            with R("attention"):
                query = self.query(x)
                attention(query, result := torch.empty_like(query))
            return self.mlp(result)


@decorators.support_torch_compile
class Decoder(torch.nn.Module):
    def __init__(self, *, vllm_config, prefix=""):
        super().__init__()
        self.blocks = torch.nn.Sequential(*(Block(f"block {index}") for index in range(int(sys.argv[1]))))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.blocks(x)


def main():
    # vLLM has no wheel for the CPU, and these two steps need its compiled library.
    type(platforms.current_platform).check_and_update_config = classmethod(lambda *_: None)
    fix_functionalization.FixFunctionalizationPass.__call__ = lambda *_: None
    settings = config.VllmConfig()
    vars(settings.compilation_config).update(
        mode=config.CompilationMode.VLLM_COMPILE,
        backend="inductor",
        splitting_ops=["tests::attention"],
        compile_ranges_endpoints=[64],
        compile_sizes=[],
    )
    with config.set_current_vllm_config(settings):
        model = Decoder(vllm_config=settings)
    with torch.inference_mode(), forward_context.set_forward_context({}, vllm_config=settings):
        for tokens, moment in ((3, "before"), (5, "after")):
            if moment in sys.argv:
                compat_nvtx.annotate_modules(model)
            if compat_nvtx.IMPLEMENTATION == "live":
                timing.reset()
            model(torch.ones(tokens, WIDTH))
    rows = timing.report() if compat_nvtx.IMPLEMENTATION == "live" else []
    found = {"/".join(row.path): (row.count, row.total_ms) for row in rows}
    print(json.dumps([found, counter.compilation_counter.num_compiled_artifacts_saved]))


if __name__ == "__main__":
    main()

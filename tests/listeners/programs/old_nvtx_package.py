import bindings
import nvtx

bindings.build_for_the_cpu()
nvtx.nvtx = type(nvtx)("old")
vars(nvtx.nvtx).update(vars(nvtx), get_domain=lambda name: None)
bindings.use()

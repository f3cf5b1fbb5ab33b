import bindings

bindings.build_for_the_cpu()
bindings.hide_the_nvtx_package()
bindings.use()

import sys

if sys.orig_argv[-2:-1] == ["cold"]:
    from compat_nvtx.check import model
    from compat_nvtx.compiler.backends import fx, graph_modules

    fx.after_aot_eager.undo(), graph_modules.follow_calls.undo()
    model.COLD = model.COLD[1::2][:2]
elif sys.orig_argv[-2:-1] == ["warm"]:
    sys.exit("crashed")

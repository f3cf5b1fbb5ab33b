from compat_nvtx.timing import StageTimer

timer = StageTimer(["a", "b"])
timer.start_profile("a", color="red"), timer.start_profile("b")
timer.stop_profile("a"), timer.stop_profile("b")

import nvtx

import compat_nvtx

compat_nvtx.patch_nvtx()
mine = nvtx.get_domain("mine")
mine.end_range(mine.start_range(mine.get_event_attributes("a", "red"), category="io"))
nvtx.end_range(nvtx.start_range("b", domain="mine"))

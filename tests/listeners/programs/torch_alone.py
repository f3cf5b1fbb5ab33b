import bindings

bindings.hide_the_nvtx_package()
calls = bindings.record_torchs_calls()
bindings.use()
print(*(call[1] for call in calls[:9] if call[0] != "range_pop"), len(calls))

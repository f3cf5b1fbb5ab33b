"""Work out from the tags on FX nodes which ranges surround each kernel, for any backend."""

"""From the events of torch's profiler to the costs of ranges, for a live recording and for a file alike."""

"""Read a trace of ``torch.profiler`` or a report of Nsight Systems as a record, without torch."""

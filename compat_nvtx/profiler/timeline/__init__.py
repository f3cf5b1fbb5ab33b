"""Read a Chrome trace of ``torch.profiler`` as a record. It is the one way of reading that imports torch."""

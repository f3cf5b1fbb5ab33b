"""The least that HolisticTraceAnalysis needs for the split of the traces in a folder."""

import sys

from hta.trace_analysis import TraceAnalysis

if __name__ == "__main__":
    print(TraceAnalysis(trace_dir=sys.argv[1]).get_temporal_breakdown(visualize=False))

"""The part of the profiler that runs inside a job: the session, steps, totals, ``--auto`` and costs."""

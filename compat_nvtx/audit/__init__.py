"""The audit tells whether anything has pushed a model out of the compiler."""

from .api import AuditError, assert_no_graph_breaks, audit
from .report import Report
from .watching import watch

__all__ = ["AuditError", "Report", "assert_no_graph_breaks", "audit", "watch"]

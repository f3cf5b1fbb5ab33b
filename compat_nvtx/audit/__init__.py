"""The audit finds the graph breaks, eager fallbacks and recompiles of a model under ``torch.compile``."""

from .api import AuditError, assert_no_graph_breaks, audit
from .report import Report
from .watching import watch

__all__ = ["AuditError", "Report", "assert_no_graph_breaks", "audit", "watch"]

"""Did anything push this model out of the compiler?"""

from .api import AuditError, assert_no_graph_breaks, audit
from .report import Report

__all__ = ["AuditError", "Report", "assert_no_graph_breaks", "audit"]

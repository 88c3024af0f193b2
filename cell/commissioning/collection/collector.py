"""TRANSITION"""

from cell.inspection.collector import Collector

__all__ = ["Collector"]

"""TRANSITION"""

from typing import Any

Service = Any
SERVICES: tuple[Any, ...] = (None,)

"""Each role may do all that the ones before it may."""

from enum import StrEnum


class Role(StrEnum):
    OPERATOR = "operator"
    QUALITY = "quality"
    ADMIN = "admin"

    def includes(self, other: "Role") -> bool:
        return list(Role).index(self) >= list(Role).index(other)

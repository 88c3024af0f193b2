"""The base of each real driver's settings."""

from pydantic import BaseModel, ConfigDict


class DriverSettings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

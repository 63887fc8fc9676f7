"""The types of settings that people write."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo


class Section(BaseModel):
    """Settings that are checked when they are made. An unknown name is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def absolute(value: Any, info: ValidationInfo) -> Path:
    """A path that means the same from any directory. A relative one starts at the context, by default this one."""
    if isinstance(value, bool) or not isinstance(value, str | Path | int) or value == "":
        raise ValueError("should be a path")
    return Path(info.context or "", Path(str(value)).expanduser()).absolute()


Whole = Annotated[int, BeforeValidator(_no_boolean)]
Number = Annotated[float, BeforeValidator(_no_boolean)]
Count = Annotated[Whole, Field(ge=0, le=2**32)]
PositiveCount = Annotated[Whole, Field(ge=1, le=2**32)]
Positive = Annotated[Number, Field(gt=0)]
Share = Annotated[Number, Field(ge=0, le=1)]
Location = Annotated[Path, BeforeValidator(absolute)]

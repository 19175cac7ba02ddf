"""What every group of settings has in common."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from twindex.errors import InputError


class Settings(BaseModel):
    """Frozen values. An unknown name is an error, so that a typing slip cannot pass for a default."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def checked(cls, **values: Any) -> Self:
        """Build the settings, or raise an `InputError` that names each bad value."""
        try:
            return cls(**values)
        except ValidationError as error:
            problems = (
                f"{'.'.join(map(str, problem['loc'])) or 'settings'}: {problem['msg']}"
                for problem in error.errors()
            )
            raise InputError("; ".join(problems)) from None

"""How likely each token is to be chosen for prediction."""

from typing import Any

from maskmill.schemas.errors import UsageError


def checked_weights(value: Any) -> Any:
    raise UsageError("--mask-weights is not supported yet")

"""Builds datasets, locally or on a cluster."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from maskmill.pipeline.building import build, build_sources

__all__ = ["build", "build_sources"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `maskmill --help` starts quickly. A module named `build` would hide it.
    if name in __all__:
        from maskmill.pipeline import building

        return getattr(building, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""Rallypoint's errors, as PyTorch's programs catch them."""

import torch.distributed as dist

from rallypoint._error import Error


class DistBackendError(Error, dist.DistBackendError):  # type: ignore[misc]
    """Both PyTorch's class of this name and a `rallypoint.Error`, with that one's fields."""


def for_pytorch(error: Error, note: str = "") -> DistBackendError:
    if isinstance(error, DistBackendError):
        return error
    converted = DistBackendError(error.code, f"{error}{note}")
    converted.__dict__.update(error.__dict__)
    return converted


def unsupported(what: str, remedy: str) -> Error:
    return Error("unsupported", f"the backend rallypoint does not serve {what}; {remedy}")

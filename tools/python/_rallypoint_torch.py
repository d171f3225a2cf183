"""Makes the backend "rallypoint" known to PyTorch, which calls `register` at the end of every `import torch`.

This is outside the package, so that programs which never use the backend load none of it. It imports PyTorch only when
called, since PyTorch would in turn ask a half-imported module for `register`.
"""

import os
import sys


def register() -> None:
    """Both entry points name this, so it may run twice. An exception from it would fail `import torch`."""
    try:
        import torch.distributed as dist

        if not dist.is_available():
            return
        if "rallypoint" not in dist.Backend.backend_list:
            dist.Backend.register_backend("rallypoint", _create, extended_api=True, devices=["cpu"])
        if os.environ.get("RALLYPOINT_TORCH") == "1":
            import _rallypoint_torch_watch

            _rallypoint_torch_watch.install()
    except Exception as error:
        print(f"rallypoint: could not register with PyTorch: {error!r}", file=sys.stderr)


def _create(options: object, backend_options: object) -> object:
    from rallypoint.torch._backend import create

    return create(options, backend_options)

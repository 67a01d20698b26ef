"""What the kernels raise."""


class KernelError(RuntimeError):
    """The kernel could not be compiled, loaded or launched."""


class UnsupportedCall(ValueError):
    """The kernel cannot serve these tensors, or this card."""

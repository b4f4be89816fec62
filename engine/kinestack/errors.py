"""The errors that kinestack raises on purpose."""


class InputError(ValueError):
    """Data or an option cannot be used. The message names the cause and the remedy."""


class DeviceError(RuntimeError):
    """The requested device cannot be used. The message names the cause and the remedy."""

"""The errors that the probe raises inside a trainer."""


class ProbeError(RuntimeError):
    """The probe cannot record this trainer faithfully. The message gives the remedy."""


class UnsupportedError(ProbeError):
    """The case is beyond the probe, so its outcome is `unsupported`."""


class EscapeError(UnsupportedError):
    """Something computed in less than float64 under `exact`: a limit of widening, not a bug."""

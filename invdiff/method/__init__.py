"""From a base model, its data and its environments to a guide: exceptions, training, calibration and checks."""

from invdiff.method.balance import debias

__all__ = ["debias"]

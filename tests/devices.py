"""A second device made of the processor, which refuses what an accelerator would: mixing its tensors with others."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import checkpoint

SECOND, CPU = torch.device("cpu", 1), torch.device("cpu")
# These copy across devices, or take their indices from the processor.
CROSSING = {"copy_", "__getitem__", "__setitem__", "backward"}
MOVING_A_MODULE = {"_parse_to", "_has_compatible_shallow_copy_type", "__set__"}


def is_there(tensor):
    return getattr(tensor.untyped_storage(), "on_second_device", False)


def tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    return [tensor for one in value for tensor in tensors_in(one)] if isinstance(value, list | tuple) else []


def is_number(value):
    return isinstance(value, Tensor) and value.ndim == 0


def put_there(value):
    for tensor in tensors_in(value):
        tensor.untyped_storage().on_second_device = True
    return value


def destination(name, args, kwargs):
    """Whether a call that names a device names the second, and None if it names none."""
    named = [kwargs.get("device"), *(args[1:] if name in ("to", "type_as") else ()), CPU if name == "cpu" else None]
    for one in named:
        if isinstance(one, Tensor | torch.device | str):
            return is_there(one) if isinstance(one, Tensor) else torch.device(one) == SECOND
    return None


class SecondDevice(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        if name == "__get__" and function.__self__ is Tensor.device and is_there(args[0]):
            return SECOND
        if name in MOVING_A_MODULE or (name == "__getitem__" and is_number(args[1]) and not is_there(args[0])):
            return function(*args, **kwargs)
        tensors, wanted = tensors_in([*args, *kwargs.values()]), destination(name, args, kwargs)
        places = [is_there(tensor) for tensor in tensors]
        if wanted and (kwargs.get("generator") is not None):
            raise RuntimeError(f"{name} was given the processor's generator for the second device")
        if wanted is None and any(places):
            self.check(name, tensors, places)
        result = function(*args, **kwargs)
        if wanted is None:
            return put_there(result) if any(places) and (places[0] or name not in CROSSING) else result
        if isinstance(result, Tensor) and tensors and places[0] != wanted:
            result = result.clone()
        return put_there(result) if wanted else result

    @staticmethod
    def check(name, tensors, places):
        if name in ("numpy", "__array__"):
            raise RuntimeError("A tensor on the second device cannot become an array")
        elsewhere = [tensor for tensor, there in zip(tensors, places, strict=True) if not there and tensor.ndim]
        if elsewhere and not (name in CROSSING and (places[0] or name == "copy_")):
            raise RuntimeError(f"{name} was given tensors on two devices")


@contextmanager
def second_device():
    """Inside, it is the best device there is."""
    with pytest.MonkeyPatch.context() as patch, SecondDevice():
        # torch itself asks without the check, to find the device's own random numbers.
        patch.setattr(
            torch.accelerator, "current_accelerator", lambda check_available=False: SECOND if check_available else None
        )
        patch.setattr(torch.accelerator, "current_stream", lambda: SimpleNamespace(is_capturing=lambda: False))
        # A backward pass recomputes outside this mode, where every tensor is on the processor.
        patch.setitem(checkpoint._allowed_determinism_checks_to_fns, "default", lambda tensor: None)
        yield SECOND

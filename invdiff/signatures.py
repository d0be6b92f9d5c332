"""For editors and type checkers: each command takes the fields of its settings, and gives its task's kind of run."""

from collections.abc import Callable
from functools import partial
from inspect import Signature
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, overload

from invdiff.settings.options import signature_of

if TYPE_CHECKING:
    from invdiff.tasks.image.picture_run import PictureRun
    from invdiff.tasks.table.run import TableRun
    from invdiff.tasks.timeseries.run import SeriesRun

First = ParamSpec("First")
Images = ParamSpec("Images")
Tables = ParamSpec("Tables")
Series = ParamSpec("Series")
Special = TypeVar("Special", covariant=True)


class Command(Protocol[First, Special, Images, Tables, Series]):
    """`First` is the command's one special case, which gives what the function itself is annotated with."""

    @overload
    def __call__(self, *arguments: First.args, **options: First.kwargs) -> Special: ...
    @overload
    def __call__(self, *arguments: Images.args, **options: Images.kwargs) -> "PictureRun[Any]": ...
    @overload
    def __call__(self, *arguments: Tables.args, **options: Tables.kwargs) -> "TableRun": ...
    @overload
    def __call__(self, *arguments: Series.args, **options: Series.kwargs) -> "SeriesRun": ...


def showing(signature: Signature, function: Any) -> Any:
    """For `help` and notebooks."""
    function.__signature__ = signature
    return function


def by_task[**First, **Images, **Tables, **Series](
    first: Callable[First, object],
    images: Callable[Images, object],
    tables: Callable[Tables, object],
    series: Callable[Series, object],
) -> Callable[[Callable[..., Special]], Command[First, Special, Images, Tables, Series]]:
    return partial(showing, signature_of(images, tables, series))


def by_fields[**First](model: Callable[First, object]) -> Callable[[Callable[..., Special]], Callable[First, Special]]:
    return partial(showing, signature_of(model))

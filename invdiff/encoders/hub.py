"""Loading other people's models, from a hub or a folder."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from invdiff.errors import InvdiffError


@contextmanager
def fetching(name: str, option: str) -> Iterator[None]:
    """Keep the libraries' chatter out of the terminal, and turn a failure into one line."""
    if Path(name).is_absolute() and not Path(name).exists():
        raise InvdiffError(f"There is no folder {name}. Give {option} FOLDER, or a hub id.")
    import diffusers
    import transformers
    from huggingface_hub import utils as hub

    libraries = (diffusers.utils.logging, transformers.utils.logging)
    before = [(library.get_verbosity(), library.is_progress_bar_enabled()) for library in libraries]
    for library in libraries:
        library.set_verbosity(logging.ERROR)
        library.disable_progress_bar()
    # Downloads can take minutes, so their bars stay.
    hub.enable_progress_bars()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0][:200].rstrip(".:")
        where = "" if Path(name).exists() else ", which is no folder here, from the hub"
        raise InvdiffError(
            f"Cannot load '{name}'{where}: {cause}. Point at a local copy of the model with {option} FOLDER."
        ) from None
    finally:
        for library, (verbosity, bars) in zip(libraries, before, strict=True):
            library.set_verbosity(verbosity)
            if bars:
                library.enable_progress_bar()

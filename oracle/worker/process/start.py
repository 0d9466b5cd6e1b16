"""A worker's first steps. Its origin may hold any library, so none is imported before it is set."""

import os
from contextlib import ExitStack
from multiprocessing.connection import Connection
from pathlib import Path

from oracle.machine import IS_SANITIZED

from ..provenance import Origin
from ..provenance.redirect import Redirect
from . import end_with, show_stack_on_request


def main(connection: Connection) -> None:
    show_stack_on_request()
    if IS_SANITIZED:
        end_with(connection)
    framework, device, origin, for_timing = connection.recv()
    with ExitStack() as stack:
        redirect = Redirect(origin) if origin else None
        if redirect:
            _enter(redirect.origin)
            stack.enter_context(redirect.installed())
        from ..provenance.audit import Audit
        from .serve import serve

        # The audit would slow one side of a comparison. The gate's worker has done it by then.
        audit = Audit(redirect) if redirect and not for_timing else None
        serve(connection, framework, device, audit, for_timing)


def _enter(origin: Origin) -> None:
    """Make relative paths, and any Python that the subject starts, lead to the origin's copy."""
    folder = Path(origin.to_copy(Path.cwd()))
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    os.environ["PYTHONPATH"] = origin.search_path

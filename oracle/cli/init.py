"""`oracle init`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument

from oracle.errors import OracleError
from oracle.files import write_atomically

from .shared import command

STARTER = Path(__file__).with_name("starter")


def init(folder: Annotated[Path, Argument(help="Where to write them.")] = Path()) -> None:
    """Write a small checks.py and tolerances.yaml to start from. No file is replaced."""
    with command() as terminal:
        checks = folder / "checks.py"
        if os.path.lexists(checks):
            raise OracleError(f"{checks} exists already; name another folder: oracle init FOLDER")
        short = folder / "tolerances.yml"
        for path in checks, short if os.path.lexists(short) else folder / "tolerances.yaml":
            if is_new := not os.path.lexists(path):
                write_atomically(path, (STARTER / path.name).read_bytes())
            terminal.say(f"{'wrote' if is_new else 'kept'} {path}")
        terminal.say(f"next: oracle check {shlex.quote(str(checks))}")

"""The `oracle` command: its options, output and exit status.

Each command that runs kernels has a file, `show` has the others, and `shared` what they have in
common. All import the engine late, so that --help is instant.
"""

import typer

from .bench import bench
from .bisect import bisect
from .check import check
from .fuzz import fuzz
from .judge import judge
from .show import doctor, init, list_ops, power, version
from .tighten import tighten

app = typer.Typer(
    help="Tells whether a kernel is right, from a plain JAX reference.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
)
app.callback()(version)
app.command()(init)
app.command()(check)
app.command()(fuzz)
app.command()(tighten)
app.command()(bench)
app.command()(bisect)
app.command()(judge)
app.command()(power)
app.command("list")(list_ops)
app.command()(doctor)

"""Loading the check files in this process, which keeps their reference for every version."""

import sys
from collections.abc import Callable

from oracle.declare.op import declared
from oracle.declare.targets import Check
from oracle.errors import OracleError
from oracle.worker.provenance.redirect import Redirect

from . import History, Unusable


def load_checks(
    history: History, find: Callable[[], list[Check]], note: Callable[[str], None]
) -> list[Check]:
    """A check file may import a kernel that is half edited, not built or not installed.

    The bad end's then stands in. This process never calls it.
    """
    sys.dont_write_bytecode = True  # into the user's tree
    modules, ops = set(sys.modules), len(declared)
    try:
        return find()
    except OracleError as error:
        complaint = error
    if not _is_of_import(complaint):
        raise complaint
    reasons = []
    for end in history.bad, history.good:
        try:
            origin = history.prepare(end, [], own=False)
            del declared[ops:]
            for name in set(sys.modules) - modules:
                file = getattr(sys.modules[name], "__file__", None) or ""
                if name.partition(".")[0] in origin.owned - {"oracle"} or (
                    file and (origin.in_tree(file) or origin.in_copy(file))
                ):
                    del sys.modules[name]
            with Redirect(origin, moves_files=False).installed():
                checks = find()
        except (Unusable, OracleError) as error:
            if isinstance(error, OracleError) and not _is_of_import(error):
                raise
            if str(error) != str(complaint):
                reasons.append(f"and at {history.describe(end).label}, {error}")
            continue
        note(f"{complaint}\nso it is read with the modules of {history.describe(end).label}")
        return checks
    raise OracleError("\n".join([str(complaint), *reasons[:1]]))


def _is_of_import(error: OracleError) -> bool:
    return str(error).startswith("cannot import")

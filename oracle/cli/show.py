"""`oracle list` and `oracle doctor`, which judge nothing."""

from .shared import Ops, Subjects, Targets, command, find


def list_ops(targets: Targets = None, ops: Ops = None, subjects: Subjects = None) -> None:
    """Show the declared ops and their subjects."""
    with command() as terminal:
        terminal.ops(find(terminal, targets, ops, subjects))


def doctor() -> None:
    """Show what can run here, and how to get the rest."""
    with command() as terminal:
        from oracle.doctor import examine

        terminal.findings(examine())

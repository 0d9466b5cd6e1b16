"""What can go wrong, other than an argument."""


class Unavailable(RuntimeError):
    """This machine cannot run the back end, or not at this size."""


class Incomplete(RuntimeError):
    """The device did not run every step that it was given."""


class BlowUp(FloatingPointError):
    """`step` is the first whose sound is not finite, and `shell` its place in a batch."""

    def __init__(self, step: int, shell: int | None = None) -> None:
        which = "the shell" if shell is None else f"shell {shell}"
        super().__init__(f"{which} blew up at step {step}; strike softer, or raise the sample rate")
        self.step, self.shell = step, shell

    def __reduce__(self) -> tuple[type, tuple[int, int | None]]:
        return BlowUp, (self.step, self.shell)

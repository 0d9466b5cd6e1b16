"""Lengths of time, as people write them."""

import re

from oracle.errors import OracleError

_SECONDS = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_NUMBER = r"(?:[0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+)"
_PART = re.compile(rf"({_NUMBER}) *(sec|min|[smhd]) *")


def parse_duration(text: str) -> float:
    """Seconds, from "90", "90s", "10m" or "1h30m"."""
    spelt = text.strip().lower()
    spelt += "s" * bool(re.fullmatch(_NUMBER, spelt))
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(spelt))
    if _PART.sub("", spelt) or not seconds:
        raise OracleError(f"--time takes a length such as 90s, 10m or 1h30m, not {text!r}")
    return seconds

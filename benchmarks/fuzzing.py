"""How a campaign scales from one core to two, and its memory over a long run.

python -m benchmarks.fuzzing [--seconds 60] [--cases 50000]
"""

import argparse
import os
import tempfile
from contextlib import closing
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import oracle
from oracle.commands.fuzz import Campaign
from oracle.declare.targets import Check
from oracle.gate.settings import Settings
from oracle.parallel import JobSetup
from oracle.parallel.local import local_jobs

CAN_PIN = hasattr(os, "sched_getaffinity")


@oracle.op(
    inputs={
        "x": oracle.Array("rows cols", ["float32", "bfloat16"]),
        "w": oracle.Array("cols", dtype_of="x"),
        "eps": oracle.OneOf(1e-6, 1e-5),
    },
    dims={"cols": oracle.Dim(max=8192)},
)
def rms_norm(x, w, eps):
    h = x.astype(jnp.float32)
    h = h * jax.lax.rsqrt(jnp.mean(h * h, axis=-1, keepdims=True) + eps)
    return (h * w).astype(x.dtype)


@rms_norm.subject(framework="numpy")
def plain(x, w, eps):
    h = x.astype(np.float32)
    root = np.sqrt((h * h).mean(-1, keepdims=True) + np.float32(eps))
    return (h / root * w.astype(np.float32)).astype(x.dtype)


def campaign_on(cores, seconds):
    """Run a campaign with a job for each core, and yield it after each event."""
    if CAN_PIN:
        os.sched_setaffinity(0, cores)
    checks = [Check(str(Path(__file__).resolve()), rms_norm, plain)]
    with tempfile.TemporaryDirectory() as out:
        settings = Settings(seed=1, out=Path(out))
        campaign = Campaign(checks, settings, seconds)
        jobs = local_jobs(JobSetup.of(checks, settings), checks, len(cores))
        with closing(campaign.run(jobs)) as events:
            for _ in events:
                yield campaign


def rate(cores, seconds):
    *_, campaign = campaign_on(cores, seconds)
    assert [result.verdict for result in campaign.results] == ["pass"]
    return campaign.cases / campaign.elapsed


def resident(pid):
    """The megabytes that a process and all its descendants hold in RAM."""
    try:
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
    except OSError:  # a worker has just been replaced
        return 0
    own = pages * os.sysconf("SC_PAGE_SIZE") / 1e6
    return own + sum(resident(child) for child in " ".join(lists).split())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="of each timed campaign")
    parser.add_argument("--cases", type=int, default=50_000, help="over which to watch memory")
    options = parser.parse_args()
    first, second = sorted(os.sched_getaffinity(0))[:2] if CAN_PIN else (0, 1)
    if not CAN_PIN:
        print("this system cannot pin a job to a core, so one job may use several")

    for _ in range(3 if options.seconds else 0):
        one, two = (rate(cores, options.seconds) for cores in ({first}, {first, second}))
        print(f"one job {one:.0f} cases/s, two jobs {two:.0f}: {two / one:.2f} x", flush=True)

    samples, step = [], options.cases // 10
    if not step:
        return
    for campaign in campaign_on({first}, 1e6):
        samples.append(resident(os.getpid()))
        if campaign.cases >= step:
            print(f"to case {step}: median {np.median(samples):.0f} MB, most {max(samples):.0f}")
            samples, step = [], step + options.cases // 10
        if step > options.cases:
            break


if __name__ == "__main__":
    main()

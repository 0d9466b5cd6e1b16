"""The guards on what a torch subject allocates. These run on the GPU if there is one."""

import time

import pytest
import torch

from oracle.model.problem import Stop
from oracle.worker.frameworks.torch_adapter import TorchStreams
from oracle.worker.frameworks.torch_allocations import Allocations

POISON = 0x7B


@pytest.fixture
def watched(device):
    allocations = Allocations(torch.zeros(1, device=device).device)
    return lambda: allocations.watched(POISON)


def test_a_guarded_tensor_has_the_storage_of_an_ordinary_one(watched, device):
    with watched():
        empty = torch.empty(6, dtype=torch.uint8, device=device)
        ones = torch.ones(2, 3, device=device, requires_grad=True)
        assert empty.storage_offset() == 0 and empty.untyped_storage().nbytes() == 6
        empty.as_strided((2,), (2,), 0).fill_(1)
    assert empty.tolist() == [1, POISON, 1, POISON, POISON, POISON]
    assert ones.is_leaf and ones.requires_grad and ones.tolist() == [[1, 1, 1]] * 2


@pytest.mark.parametrize("offset", [-1, 4])
def test_a_write_on_either_side_is_caught(watched, device, offset):
    with pytest.raises(Stop) as stop, watched():
        tensor = torch.zeros(4, dtype=torch.uint8, device=device)
        memory = tensor.untyped_storage().kernel_oracle_memory
        memory[tensor.data_ptr() - memory.data_ptr() + offset] = 0
    assert stop.value.problem.kind == "out_of_bounds"


def test_a_guarded_tensor_can_be_resized(watched, device):
    with watched():
        tensor = torch.ones(2, device=device).resize_(100_000)
        tensor[2:] = 0
        torch.empty(2, device=device).untyped_storage().resize_(0)
    assert tensor.sum() == 2


def test_growth_that_the_guards_prevent_is_not_blamed_on_the_subject(watched, device):
    with pytest.raises(Stop) as stop, watched():
        torch.empty(2, device=device).untyped_storage().resize_(100)
    assert stop.value.problem.kind == "unsupported"


@pytest.mark.gpu
def test_a_delay_holds_up_its_stream_and_no_other():
    streams, side, x = TorchStreams(), torch.cuda.Stream(), torch.zeros(2, device="cuda").add_(0)
    torch.cuda.synchronize()
    with streams.as_caller():
        streams.delay(0.9)
        x[:1].add_(1)
        with torch.cuda.stream(side):
            assert x.tolist() == [0, 0]
        assert x.tolist() == [1, 0]


@pytest.mark.gpu
def test_poison_never_lands_on_what_another_stream_has_written(watched):
    streams, side = TorchStreams(), torch.cuda.Stream()
    for delay in 0, 0.2:  # the first round loads the kernels, which waits for the device
        with streams.as_caller(), watched():
            streams.delay(delay)
            out = torch.empty(1000, device="cuda")
            with torch.cuda.stream(side):
                out.fill_(1)
            out.record_stream(side)
        torch.cuda.synchronize()
        assert (out == 1).all()


@pytest.mark.gpu
def test_an_allocation_neither_waits_for_the_subjects_stream_nor_turns_to_another(watched):
    streams, turns = TorchStreams(), []
    for delay in 0, 1:
        with streams.as_caller(), watched(), streams.on_other_streams(lambda: turns.append(1)):
            streams.delay(delay)
            start, stream = time.monotonic(), torch.cuda.current_stream()
            torch.zeros(1000, device="cuda")
            seconds = time.monotonic() - start
            assert torch.cuda.current_stream() == stream
    assert seconds < 0.5 and not turns

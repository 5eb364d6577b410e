"""PyTorch on our pool with a graph, a forked stream and an external stream. The model uses only the default stream.

Every result comes by copies alone, so the simulated runtime, whose kernels compute nothing, can rehearse this.
"""

import argparse
import ctypes
import sys
import traceback
from collections.abc import Callable

import torch

from measure_allocator import GPU, install_pool
from rows import Rows

WORDS = 1 << 20
BUSY_CYCLES = 200_000_000  # about a tenth of a second
NON_BLOCKING = 1


def filled(value: int) -> torch.Tensor:
    return torch.frombuffer(bytearray([value]) * (4 * WORDS), dtype=torch.uint8).to(GPU)


def holds(tensor: torch.Tensor, value: int) -> bool:
    return ctypes.string_at((host := tensor.cpu()).data_ptr(), host.numel()) == bytes([value]) * host.numel()


def replays_well(compute: Callable[[torch.Tensor], torch.Tensor]) -> bool:
    """Whether a graph of `compute` gives its input back, and leaves alone what is allocated after its capture."""
    source = filled(1)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = compute(source)
    later = [filled(9) for _ in range(8)]
    source.copy_(filled(2))
    graph.replay()
    torch.cuda.synchronize()
    return holds(result, 2) and all(holds(each, 9) for each in later)


def in_a_graph() -> bool:
    return replays_well(lambda source: source.clone().clone())


def forked_in_a_graph() -> bool:
    side = torch.cuda.Stream()

    def compute(source: torch.Tensor) -> torch.Tensor:
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            temporary = source.clone().clone()
        torch.cuda.current_stream().wait_stream(side)
        return temporary.clone()

    return replays_well(compute)


def forked() -> bool:
    side, source = torch.cuda.Stream(), filled(3)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(BUSY_CYCLES)
        result = source.clone()
    source.record_stream(side)
    del source
    later = filled(4)  # which must not get the source's memory yet
    torch.cuda.synchronize()
    return holds(result, 3) and holds(later, 4)


def external() -> bool:
    driver, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    source = filled(5)
    if error := driver.cuStreamCreate(ctypes.byref(handle), NON_BLOCKING):
        raise OSError(f"cuStreamCreate gave error {error}")
    with torch.cuda.stream(torch.cuda.ExternalStream(handle.value)):
        torch.cuda._sleep(BUSY_CYCLES)
        result = source.clone().clone()
    torch.cuda.synchronize()
    driver.cuStreamDestroy_v2(handle)
    right = holds(result, 5)
    del result  # after its stream
    torch.cuda.empty_cache()
    return right and holds(filled(6), 6)


CASES = {
    "torch.cuda.graph": in_a_graph,
    "a stream forked inside a graph": forked_in_a_graph,
    "a forked stream and record_stream": forked,
    "an external stream that a tensor outlives": external,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="install_pool.cc, compiled")
    parser.add_argument("binary", help="the addon's .node file")
    args = parser.parse_args()
    install_pool(args.library, args.binary)
    rows = Rows()
    for name, case in CASES.items():
        try:
            answer = "Yes" if case() else "No: some bytes are wrong"
        except (RuntimeError, OSError) as error:
            traceback.print_exc(file=sys.stderr)
            answer = f"No: {str(error).splitlines()[0]}"
        rows.add(f"Does PyTorch work on our pool with {name}?", answer, "ok" if answer == "Yes" else "failed")


if __name__ == "__main__":
    main()

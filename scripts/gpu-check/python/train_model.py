"""Trains one transformer on PyTorch's default allocator, on our pool and on expandable segments, and compares them.

This process never loads PyTorch, so that no crash or hang there can stop it.
"""

import argparse
import importlib.util
import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from findings import Findings
from programs import run
from rows import Rows

HERE = Path(__file__).resolve().parent
ALLOCATORS = {"default": "its default allocator", "cuda-allocator": "our pool", "expandable": "expandable segments"}
WHICH = "Which PyTorch trains the model?"
COMPILES = "Does cuda_allocator_torch.h compile against it?"

# nvcc comes first, as it knows where CUDA's headers are. The CUDA runtime must be the one that PyTorch has loaded.
COMPILERS = [
    ["nvcc", "-cudart=none", "-Xcompiler=-fPIC"],
    ["g++", "-fPIC", f"-I{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/include"],
]


def find_torch(rows: Rows, seconds: float) -> Path | None:
    """PyTorch's folder, if it has a GPU."""
    spec = importlib.util.find_spec("torch")
    if not spec or not spec.origin:
        rows.add(WHICH, f"{sys.executable} has no PyTorch", "skipped")
        return None
    lines: list[str] = []
    describe = "import torch; print(torch.__version__, torch.cuda.is_available() and torch.cuda.get_device_name())"
    if problem := run([sys.executable, "-c", describe], seconds, lines.append):
        rows.add(WHICH, problem, "failed")
        return None
    version, gpu = lines[-1].strip().split(" ", 1)
    if gpu == "False":
        rows.add(WHICH, f"PyTorch {version} finds no GPU", "skipped")
        return None
    rows.add(WHICH, f"{version}, on {gpu}", "measured")
    return Path(spec.origin).parent


def compile_installer(rows: Rows, torch: Path, include: Path, library: str, seconds: float) -> bool:
    arguments = ["-std=c++20", "-O2", "-shared", str(HERE / "install_pool.cc"), "-o", library, f"-I{include}"]
    arguments += [f"-I{torch}/include", f"-I{sys.prefix}/include"]  # where pip and conda put the headers
    arguments += [f"-L{torch}/lib", "-ltorch_cuda", "-lc10_cuda", "-lc10"]
    deadline = time.monotonic() + seconds
    problems = []
    for compiler in (each for each in COMPILERS if shutil.which(each[0])):
        problem = run(compiler + arguments, deadline - time.monotonic(), sys.stderr.write)
        if not problem:
            rows.add(COMPILES, f"yes, with {compiler[0]}", "ok")
            return True
        problems.append(f"{compiler[0]} {problem}")
    rows.add(COMPILES, "; ".join(problems) or "needs nvcc or g++", "failed" if problems else "skipped")
    return False


def check_streams(rows: Rows, arguments: list[str], seconds: float) -> None:
    def read(line: str) -> None:
        if line.startswith('{"question"') and line.endswith("\n"):
            rows.add(**json.loads(line))
        else:
            sys.stderr.write(line)

    if problem := run([sys.executable, "-X", "faulthandler", str(HERE / "use_streams.py"), *arguments], seconds, read):
        rows.add("Does PyTorch finish its graphs and streams on our pool?", problem, "failed")


def measure(findings: Findings, allocator: str, arguments: list[str], seconds: float) -> None:
    def read(line: str) -> None:
        if line.startswith('{"kind"') and line.endswith("\n"):
            findings.add(json.loads(line))
        else:
            sys.stderr.write(line)

    env = {name: value for name, value in os.environ.items() if name != "PYTORCH_ALLOC_CONF"}
    env["PYTORCH_CUDA_ALLOC_CONF"] = f"expandable_segments:{allocator == 'expandable'}"
    env["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # under which cuBLAS promises the same result each time
    command = [sys.executable, "-X", "faulthandler", str(HERE / "measure_allocator.py"), allocator, *arguments]
    findings.finish(run(command, seconds, read, env))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the addon's .node file")
    parser.add_argument("include", type=Path, help="the folder with cuda_allocator_torch.h")
    parser.add_argument("--steps", type=int, default=100, help="in each training run")
    parser.add_argument("--seconds", type=float, default=430, help="after which the last process is killed")
    args = parser.parse_args()
    for file in (args.binary, args.include / "cuda_allocator_torch.h"):
        if not file.is_file():
            parser.error(f"{file} is not a file")
    if args.steps < 2:
        parser.error("--steps must be at least 2, for the loss to fall")
    deadline = time.monotonic() + args.seconds

    rows = Rows()
    torch = find_torch(rows, args.seconds / 3)
    if not torch:
        return rows.status
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/install_pool.so"
        compiled = compile_installer(rows, torch, args.include, library, (deadline - time.monotonic()) / 2)
        if compiled:
            check_streams(rows, [library, str(args.binary.resolve())], (deadline - time.monotonic()) / 2)
        allocators = [each for each in ALLOCATORS if compiled or each != "cuda-allocator"]
        reference = None
        for index, allocator in enumerate(allocators):
            findings = Findings(rows, ALLOCATORS[allocator], reference)
            share = (deadline - time.monotonic()) / (len(allocators) - index)
            measure(findings, allocator, [str(args.steps), library, str(args.binary.resolve())], share)
            if allocator == "default":
                reference = findings.repeatable_losses()
    return rows.status


if __name__ == "__main__":
    sys.exit(main())

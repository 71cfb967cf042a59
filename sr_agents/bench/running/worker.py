"""Each run has a process of its own, so that its peak memory is its own and a crash ends no other run."""

import multiprocessing
import os
import platform
import signal
import sys
import tempfile
import threading
import time
import traceback
from contextlib import chdir
from importlib import metadata
from pathlib import Path
from typing import Any

from sr_agents.bench.config.schema import Run
from sr_agents.bench.config.user_files import unpack
from sr_agents.common.extras import is_installed

_PACKAGES = ("sr-agents", "torch", "numpy", "gymnasium", "stable-baselines3")
#: Imported once, not in every run, and never on a run's clock. One that is not installed is skipped.
_PRELOADED = ["sr_agents.bench.running.measuring", "torch._dynamo", "sklearn.cluster", "ogbench.locomaze.maze"]


def execute(run: Run, files: dict[str, bytes], seconds: float | None) -> dict[str, Any]:
    """A run's results, or its `error`. `seconds` is its budget where that comes from another run."""
    context: Any = multiprocessing.get_context(
        "forkserver" if "forkserver" in multiprocessing.get_all_start_methods() else "spawn"
    )
    context.set_forkserver_preload(_PRELOADED)
    receiver, sender = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as folder, receiver:
        local = unpack(run, files, Path(folder)).model_copy(update={"seconds": seconds or run.seconds})
        process = context.Process(target=_work, args=(local, folder, sender))
        with sender:
            process.start()
        try:
            return receiver.recv()
        except EOFError:
            process.join()
            if process.exitcode == -signal.SIGINT:
                raise KeyboardInterrupt from None  # Ctrl-C reached the run first; it is no failure to record
            return {"error": f"The process died with exit code {process.exitcode}; -9 usually means too little memory."}
        finally:
            process.join()


def peak_memory_gb() -> float:
    """The most memory that this process has held."""
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset / 1e9
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def _work(run: Run, folder: str, sender: Any) -> None:
    import torch
    from threadpoolctl import threadpool_limits

    from sr_agents.bench.running.measuring import measure

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.environ |= {"OMP_NUM_THREADS": str(run.threads), "SB3_LOGDIR": folder}
    torch.set_num_threads(run.threads)
    sys.path.insert(0, folder)
    start = time.perf_counter()
    try:
        with chdir(folder), threadpool_limits(run.threads):
            results = measure(run)
    except Exception as error:
        results = {"error": f"{type(error).__name__}: {error}", "traceback": traceback.format_exc()}
    results["wall_seconds"] = time.perf_counter() - start
    results["peak_memory_gb"] = peak_memory_gb()
    packages = [*_PACKAGES, *(name for name in ("mujoco", "ogbench") if is_installed(name))]
    results["versions"] = {"python": platform.python_version()} | {name: metadata.version(name) for name in packages}
    gpu = torch.cuda.get_device_name() if torch.cuda.is_initialized() else None
    results["hardware"] = {"cpu": torch.cpu.get_capabilities().get("cpu_name"), "cores": os.cpu_count(), "gpu": gpu}
    sender.send(results)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)

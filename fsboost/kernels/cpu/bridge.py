"""Runs a Numba kernel inside an XLA program, on the threads of XLA's own pool.

A kernel is `kernel(task, *inputs, *outputs)`, called once for each task number. XLA owns
every buffer, scratch space included, so nothing here allocates. (Numba's `prange` would
start a second pool, whose spinning threads fight XLA's.)
"""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import jax
import llvmlite.binding as llvm
import numba
import numpy as np
from jax import Array, ShapeDtypeStruct
from numpy.typing import NDArray

from fsboost.kernels.cpu import abi
from fsboost.kernels.cpu.caching import renamed, stamp
from fsboost.kernels.cpu.intrinsics import (
    OPTIONS,
    address_of,
    arrays,
    call,
    increment,
    inlined,
    struct,
    symbol,
    word,
)

# A parameter with one of these annotations sees the buffer's last axis, of 8 bytes, as a word.
Pairs = Annotated[NDArray[np.int64], np.int64]
Words = Annotated[NDArray[np.uint64], np.uint64]
Doubles = Annotated[NDArray[np.float64], np.float64]

THREADS: int = numba.config.NUMBA_NUM_THREADS
WORK_PER_THREAD = 150_000  # cycles or so: less is done before another thread has woken

# XLA's call frame dies when the handler returns, so the threads share a copy of what they need.
JOB = abi.record(
    claimed="i8",
    finished="i8",
    tasks="i8",
    workers="i8",
    kernel="i8",
    api="i8",
    pool_size="i8",
    count=abi.ThreadPool_NumThreads_Args,
    create=abi.Future_Create_Args,
    schedule=abi.ThreadPool_Schedule_Args,
    finish=abi.Future_SetAvailable_Args,
    table=("i8", 96),  # each buffer's address, then its dimensions
)
# The first operand of each call.
PLAN = abi.record(tasks="i4", workers="i4", folded="i4")
OFFSETS = {name: field[1] for name, field in (JOB.fields or {}).items()}
CLAIMED, FINISHED, POOL_SIZE = OFFSETS["claimed"], OFFSETS["finished"], OFFSETS["pool_size"]
COUNT_SIZE, CREATE_SIZE, SCHEDULE_SIZE, FINISH_SIZE = (
    JOB[name].itemsize for name in ("count", "create", "schedule", "finish")
)
MAJOR, MINOR = abi.OLDEST

# `_publish` gives these their values, in a copy of this module's globals for each function.
WORK = LAUNCH = TASK = ""
KERNEL: Any = None
KINDS: Any = None

_lock = threading.Lock()


def run(
    kernel: Any,
    inputs: Sequence[Array],
    outputs: Sequence[ShapeDtypeStruct],
    *,
    tasks: int,
    work: int,
) -> Sequence[Array]:
    """Call `kernel` from JAX. `work`, roughly in cycles, decides how many threads take part."""
    hints = list(kernel.py_func.__annotations__.values())[1:-1]
    kinds, folded = [], 0
    buffers: list[Array | ShapeDtypeStruct] = [*inputs, *outputs]
    for position, (buffer, hint) in enumerate(zip(buffers, hints, strict=True)):
        is_folded = hint in (Pairs, Words, Doubles)
        dtype = np.dtype(hint.__metadata__[0] if is_folded else buffer.dtype)
        kinds.append(numba.types.Array(numba.from_dtype(dtype), buffer.ndim - is_folded, "C"))
        folded |= is_folded << position
    with _lock:
        target = _register(kernel, tuple(kinds))
    workers = max(1, min(THREADS, tasks, work // WORK_PER_THREAD))
    job = ShapeDtypeStruct((JOB.itemsize,), np.uint8)
    plan = np.array([tasks, workers, folded], np.int32)
    launch = jax.ffi.ffi_call(target, [*outputs, job], vmap_method="sequential")
    return launch(plan, *jax.lax.stop_gradient(inputs))[:-1]


@functools.cache
def _register(kernel: Any, kinds: tuple[Any, ...]) -> str:
    name = f"fsboost_{kernel.__name__}_{stamp(repr(kinds))}"
    # LLVM's symbols outlive a reload of this module, and XLA breaks on a name given twice.
    if llvm.address_of_symbol(name) is None:
        work = _publish(f"fsboost_work_{stamp()}", _work)
        launch = _publish(f"fsboost_launch_{stamp()}", _launch, WORK=work)
        task = _publish(f"{name}_task", _task, KERNEL=kernel, KINDS=numba.types.Tuple(kinds))
        _publish(name, _handler, LAUNCH=launch, TASK=task)
        handler = jax.ffi.pycapsule(llvm.address_of_symbol(name))
        jax.ffi.register_ffi_target(name, handler, platform="cpu")
    return name


def _publish(name: str, template: Callable[..., int], **constants: Any) -> str:
    """Compile `template` to a C function, or load it from Numba's cache, as symbol `name`."""
    if llvm.address_of_symbol(name) is None:
        function = renamed(template, name, **constants)
        signature = numba.int64(*[numba.int64] * template.__code__.co_argcount)
        llvm.add_symbol(name, numba.cfunc(signature, cache=True, **OPTIONS)(function).address)
    return name


def _handler(frame_address: int) -> int:
    return call(symbol(LAUNCH), (frame_address, symbol(TASK)))


def _task(job_address: int, task: int) -> int:
    KERNEL(task, *arrays(struct(job_address, JOB).table, KINDS))
    return 0


def _launch(frame_address: int, kernel: int) -> int:
    """Answer one call from XLA. Return 0, or the address of an error of XLA's."""
    frame = struct(frame_address, abi.CallFrame)
    if frame.extension_start:  # XLA only asks which version of its interface this speaks
        extension = struct(frame.extension_start, abi.Metadata_Extension)
        metadata = struct(extension.metadata, abi.Metadata)
        metadata.api_version.major_version, metadata.api_version.minor_version = MAJOR, MINOR
        metadata.traits = 0
        return 0
    plan = struct(struct(word(frame.args.args, 0), abi.Buffer).data, PLAN)
    job = struct(struct(word(frame.rets.rets, frame.rets.size - 1), abi.Buffer).data, JOB)
    job.claimed, job.finished, job.tasks, job.workers = 0, 0, plan.tasks, 1
    job.kernel, job.api = kernel, frame.api
    _copy_buffers(frame, plan.folded, job.table)
    error = _enlist(frame, job, plan.workers, symbol(WORK)) if plan.workers > 1 else 0
    return error if error else call(symbol(WORK), (address_of(job),))


@inlined
def _copy_buffers(frame: Any, folded: int, table: NDArray[np.int64]) -> None:
    inputs, end = frame.args.size - 1, 0
    for position in range(inputs + frame.rets.size - 1):
        if position < inputs:
            buffer = struct(word(frame.args.args, position + 1), abi.Buffer)
        else:
            buffer = struct(word(frame.rets.rets, position - inputs), abi.Buffer)
        rank = buffer.rank - ((folded >> position) & 1)
        table[end] = buffer.data
        for axis in range(rank):
            table[end + 1 + axis] = word(buffer.dims, axis)
        end += 1 + rank


@inlined
def _request(request: Any, size: int) -> tuple[int]:
    request.struct_size, request.extension_start = size, 0
    return (address_of(request),)


@inlined
def _enlist(frame: Any, job: Any, wanted: int, work: int) -> int:
    """Start other threads on the job, and give XLA a future that the last to finish fulfils."""
    api = struct(job.api, abi.Api)
    job.count.ctx, job.count.num_threads = frame.ctx, address_of(job) + POOL_SIZE
    error = call(api.XLA_FFI_ThreadPool_NumThreads, _request(job.count, COUNT_SIZE))
    if error or job.pool_size < 2:
        return error
    error = call(api.XLA_FFI_Future_Create, _request(job.create, CREATE_SIZE))
    if error:
        return error
    frame.future = job.finish.future = job.create.future
    job.workers = min(wanted, job.pool_size)
    job.schedule.ctx, job.schedule.task, job.schedule.data = frame.ctx, work, address_of(job)
    for _ in range(job.workers - 1):
        # This fails only without a pool, and there is one.
        call(api.XLA_FFI_ThreadPool_Schedule, _request(job.schedule, SCHEDULE_SIZE))
    return 0


def _work(job_address: int) -> int:
    """One thread's share: tasks as long as any are left."""
    job = struct(job_address, JOB)
    workers = job.workers  # once this thread counts as finished, the job may be gone
    task = increment(job_address + CLAIMED)
    while task < job.tasks:
        call(job.kernel, (job_address, task))
        task = increment(job_address + CLAIMED)
    if workers > 1 and increment(job_address + FINISHED) == workers - 1:
        api = struct(job.api, abi.Api)
        call(api.XLA_FFI_Future_SetAvailable, _request(job.finish, FINISH_SIZE))
    return 0

"""The histogram kernel. Only this file needs numba-cuda.

A block of threads sums a tile, of some parents by some columns, over a part of the rows. The
tile lies in shared memory, where atomic additions are fast, and is then added to the result.
"""

from numba import cuda, int32, uint8, uint16
from numpy.typing import NDArray

from fsboost.kernels.formulas import BINS

CELLS = 16  # pairs of a parent and a column in a tile: 32 KiB
TILE = CELLS * BINS * 2
LEAST_ROWS = 16384  # in a part, or clearing and flushing the tile would outweigh them


def count(
    n_parents: NDArray,
    columns: NDArray,
    starts: NDArray,
    pairs: NDArray,
    parent: NDArray,
    sums: NDArray,
) -> None:
    """`counting.count` on flat arrays, for any grid. `sums` starts at zero."""
    tile, thread, threads = cuda.shared.array(TILE, int32), cuda.threadIdx.x, cuda.blockDim.x
    rows, width, parents = parent.size, starts.size - 1, n_parents[0]
    channels = pairs.size // (2 * rows)
    slots, high = sums.size // (2 * channels * parents), min(parents, CELLS)
    wide = CELLS // high
    across, down = (width + wide - 1) // wide, parents // high
    tiles = channels * down * across
    parts = max(1, min(cuda.gridDim.x // tiles, rows // LEAST_ROWS))
    for item in range(cuda.blockIdx.x, tiles * parts, cuda.gridDim.x):
        left, top = item % across * wide, item // across % down * high
        channel, part = item // (across * down) % channels, item // tiles
        for i in range(thread, TILE, threads):
            tile[i] = 0
        cuda.syncthreads()
        for row in range(rows * part // parts + thread, rows * (part + 1) // parts, threads):
            place = parent[row] - top
            if 0 <= place < high:
                at = 2 * (channel * rows + row)
                c, g = pairs[at], pairs[at + 1]
                for j in range(min(wide, width - left)):
                    i = 2 * ((place * wide + j) * BINS + columns[(left + j) * rows + row])
                    cuda.atomic.add(tile, i, c)
                    cuda.atomic.add(tile, i + 1, g)
        cuda.syncthreads()
        for i in range(thread, TILE, threads):
            if tile[i] != 0:
                place, j = divmod(i // (2 * BINS), wide)
                slot = starts[left + j] + i // 2 % BINS
                if 0 <= slot < slots:
                    at = ((top + place) * channels + channel) * slots + slot
                    cuda.atomic.add(sums, 2 * at + i % 2, tile[i])
        cuda.syncthreads()


def to_ptx() -> str:
    """For the oldest GPUs that CUDA 13 supports. The driver compiles it for newer ones."""
    kinds = tuple(kind[::1] for kind in (int32, uint8, int32, int32, uint16, int32))
    return cuda.compile_ptx(count, kinds, cc=(7, 5))[0]

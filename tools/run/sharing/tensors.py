"""Read and copy torch's tensors without leaving a trace on them. It never imports torch.

`Tensor.numpy()` would make a tensor unresizable for good, so memory is read through its address.
"""

import ctypes
import mmap
import sys
from typing import Any

from dataurl_cache.tools.run.sharing import Unshareable

# Filling new memory is mostly page faults, which huge pages cut. numpy asks for them from here on.
_LEAST_FOR_HUGE_PAGES = 4 << 20

_libc = ctypes.CDLL(None)


def is_tensor(value: object) -> bool:
    """Whether it is a tensor. One that is not plain memory of this process is unshareable."""
    torch: Any = sys.modules.get("torch")
    tensor: Any = value
    if type(value) is not getattr(torch, "Tensor", None):
        return False
    if tensor.requires_grad or not tensor.is_cpu:
        raise Unshareable("a tensor is on a GPU, or needs gradients")
    is_lazy = tensor.is_conj() or tensor.is_neg()
    if is_lazy or tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_nested:
        raise Unshareable("a tensor is of a special kind")
    return True


def bytes_of(tensor: Any) -> Any:
    """A buffer with its values, in the order in which they lie in memory."""
    axes = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
    dense = tensor.permute(axes).contiguous()  # this copies only if the values have gaps
    if not dense.nbytes:
        return b""
    buffer: Any = (ctypes.c_char * dense.nbytes).from_address(dense.data_ptr())
    buffer.owner = dense  # so that the memory lasts as long as the buffer does
    return buffer


def addresses_of(tensor: Any) -> range:
    storage = tensor.untyped_storage()
    return range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())


def copy_tensor(tensor: Any, copies: dict[range, Any]) -> Any:
    """A tensor with the same strides, on a copy of its whole storage.

    `copies` has the storages that are copied already, so that views of one stay views of one.
    """
    torch = sys.modules["torch"]
    addresses = addresses_of(tensor)
    if addresses not in copies or not addresses:
        memory = _new_memory(len(addresses), tensor.untyped_storage().resizable())
        ctypes.memmove(memory.data_ptr(), addresses.start, len(addresses))
        copies[addresses] = memory.untyped_storage()
    copy = torch.empty(0, dtype=tensor.dtype, device="cpu")
    return copy.set_(copies[addresses], tensor.storage_offset(), tensor.shape, tensor.stride())


def concatenated(tensors: list[Any]) -> Any:
    """Their rows end to end, in new memory of the same kind as theirs."""
    torch = sys.modules["torch"]
    first = tensors[0]
    is_resizable = first.untyped_storage().resizable()
    if not all(each.is_contiguous() for each in tensors):
        return torch.cat(tensors)
    memory = _new_memory(sum(each.nbytes for each in tensors), is_resizable)
    address = memory.data_ptr()
    for each in tensors:
        ctypes.memmove(address, each.data_ptr(), each.nbytes)
        address += each.nbytes
    shape = sum(map(len, tensors)), *first.shape[1:]
    return first.new_empty(0).set_(memory.untyped_storage(), 0, shape)


def _new_memory(size: int, is_resizable: bool) -> Any:
    torch = sys.modules["torch"]
    memory = torch.empty(size, dtype=torch.uint8, device="cpu")
    if size >= _LEAST_FOR_HUGE_PAGES and hasattr(mmap, "MADV_HUGEPAGE"):
        first_page = ctypes.c_void_p(memory.data_ptr() // mmap.PAGESIZE * mmap.PAGESIZE)
        _libc.madvise(first_page, ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)
    if not is_resizable:
        memory.numpy()  # the original came from numpy or from a decoder, and could not grow either
    return memory

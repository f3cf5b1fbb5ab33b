"""Save a tensor of any kind, and restore it in place.

Values are saved as the bytes of their storage. That is the only method that works for quantized, expanded and
inference tensors, for NaNs, and for dtypes that cannot be compared.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

Restore = Callable[[], None]
_SPARSE_PARTS = {
    torch.sparse_coo: ("_indices", "_values"),
    torch.sparse_csr: ("crow_indices", "col_indices", "values"),
    torch.sparse_bsr: ("crow_indices", "col_indices", "values"),
    torch.sparse_csc: ("ccol_indices", "row_indices", "values"),
    torch.sparse_bsc: ("ccol_indices", "row_indices", "values"),
}


@contextlib.contextmanager
def _raw_access(tensor: Any) -> Iterator[None]:
    """Disable autograd and a subclass's ``__torch_function__``, and match the tensor's inference mode."""
    with (
        torch._C.DisableTorchFunctionSubclass(),
        torch.inference_mode(tensor.is_inference()),
        torch.no_grad(),
    ):
        yield


def gradient_of(tensor: Any) -> Any:
    """Return the gradient of a leaf tensor, or None for any other tensor."""
    with torch._C.DisableTorchFunctionSubclass():
        return tensor.grad if tensor.is_leaf else None


def save(tensor: Any) -> Restore:
    """Save the tensor, and return a function that restores it.

    Tensors that it refers to must be saved separately: its gradient's values, and those that a subclass
    wraps.
    """
    with torch._C.DisableTorchFunctionSubclass(), _raw_access(tensor):
        was_leaf, requires_grad, gradient = tensor.is_leaf, tensor.requires_grad, gradient_of(tensor)
        restore_data = _save_data(tensor)

    def restore() -> None:
        with torch._C.DisableTorchFunctionSubclass(), _raw_access(tensor):
            if was_leaf and not tensor.is_leaf and not tensor._is_view():
                tensor.detach_()
            restore_data()
            if was_leaf and tensor.is_leaf:
                if tensor.requires_grad != requires_grad:
                    tensor.requires_grad = requires_grad
                if tensor.grad is not gradient:
                    tensor.grad = gradient

    return restore


def _save_data(tensor: Any) -> Restore:
    if tensor.is_meta or tensor._is_zerotensor() or _only_wraps_others(tensor):
        return lambda: None
    if tensor.is_mkldnn:
        copy = tensor.clone()
        return lambda: tensor.copy_(copy)
    if tensor.is_nested:
        return _save_bytes(tensor.values())
    alias = tensor.data
    if tensor.layout == torch.strided:
        parts, describe = [alias], _metadata
    else:
        names = _SPARSE_PARTS[tensor.layout]
        parts = [getattr(alias, name)() for name in names]

        def describe(tensor: Any) -> object:
            return [_metadata(getattr(tensor, name)()) for name in names]

    restores, placement = [_save_bytes(part) for part in parts], describe(alias)
    is_compressed = tensor.layout not in (torch.strided, torch.sparse_coo)
    whole = tensor.to("cpu", copy=True) if is_compressed else None  # `.data` cannot be set for these

    def restore() -> None:
        if describe(tensor.data) != placement:
            if whole is not None:
                tensor.resize_as_sparse_(whole.to(tensor.device)).copy_(whole)
                return
            tensor.data = alias
        for each in restores:
            each()

    return restore


def _only_wraps_others(tensor: Any) -> bool:
    """Return whether this is a wrapper subclass, which keeps its data in other tensors."""
    if type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__:
        return False
    return hasattr(tensor, "__tensor_flatten__") or tensor.data_ptr() == 0


def _metadata(tensor: Any) -> object:
    """Return what an in-place op can change besides the values: storage, dtype, layout and quantization."""
    is_affine = tensor.is_quantized and tensor.qscheme() == torch.per_tensor_affine
    quantizer = (tensor.q_scale(), tensor.q_zero_point()) if is_affine else None
    layout = tensor.shape, tensor.stride(), tensor.storage_offset()
    return tensor.untyped_storage()._cdata, tensor.dtype, layout, quantizer


def _save_bytes(tensor: Any) -> Restore:
    """Save only the bytes that the tensor spans, since a batch may be a slice of a whole data set."""
    storage, width = tensor.untyped_storage(), tensor.element_size()
    size, start = storage.nbytes(), tensor.storage_offset() * width
    span = sum((length - 1) * step for length, step in zip(tensor.shape, tensor.stride(), strict=True)) + 1
    count = max(min(span * width, size - start), 0) if tensor.numel() and storage.data_ptr() else 0

    def view() -> torch.Tensor:
        return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage, start, (count,), (1,))

    saved = view().to("cpu", copy=True) if count else None  # A CPU copy needs no spare GPU memory.

    def restore() -> None:
        if storage.nbytes() < size:
            storage.resize_(size)
        if saved is not None and not torch.equal(view().cpu(), saved):  # The storage may be read-only.
            view().copy_(saved)

    return restore

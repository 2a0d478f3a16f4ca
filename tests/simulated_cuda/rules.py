"""Where CUDA differs from the CPU: what it refuses, and what makes the host wait. Operators go by their names."""

from functools import cache

import torch
from torch._native.ops.bmm_outer_product.triton_impl import _is_outer_product

COPIES = {"_to_copy", "copy_"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}  # these accept indices on the CPU
NO_KERNEL = {"_unsafe_view", "empty_like", "new_empty", "new_empty_strided", "resize_", "_local_scalar_dense"}
# The host needs a value, a size that depends on values, or a solver's status.
SYNCING = {"_local_scalar_dense", "equal", "allclose", "is_nonzero", "nonzero", "masked_select", "bincount"}
SYNCING |= {"_unique", "_unique2", "unique_dim", "unique_consecutive", "unique_dim_consecutive"}
SYNCING |= {"_linalg_check_errors", "_linalg_eigh", "_linalg_svd", "linalg_eig", "linalg_lstsq", "linalg_pinv"}
NO_CPU_SCALARS = {"stack", "cat", "searchsorted", "bucketize", "index_select", "gather"}
CPU_ONLY = {"histogram", "_histogramdd_bin_edges", "_histogramdd_from_bin_cts", "_histogramdd_from_bin_tensors"}
FLOATS_ONLY = {"mm", "bmm", "mv", "dot", "addmm", "baddbmm", "addmv", "convolution"}
# From the documentation of torch.use_deterministic_algorithms.
NONDETERMINISTIC = {"_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward", "adaptive_max_pool2d_backward"}
NONDETERMINISTIC |= {"avg_pool3d_backward", "grid_sampler_2d_backward", "nll_loss2d_forward", "histc", "put_"}
NONDETERMINISTIC |= {"reflection_pad1d_backward", "reflection_pad3d_backward", "upsample_linear1d_backward"}


def check(name, args, kwargs, tensors, written):
    """Raises as CUDA would. `written` is the tensor that the operator changes in place, if there is one."""
    if len(tensors) > 1 and name not in COPIES:
        _check_devices(name, args, tensors, written)
    if name in CPU_ONLY or (name == "linalg_lstsq" and kwargs.get("driver") not in (None, "gels")):
        raise NotImplementedError(f"Could not run 'aten::{name}' with these arguments from the 'CUDA' backend.")
    if name in FLOATS_ONLY and not (args[0].is_floating_point() or args[0].is_complex()):
        raise NotImplementedError(f"\"{name}_cuda\" not implemented for '{args[0].dtype}'")
    if _goes_to_triton(name, args) and torch.backends.python_native.triton.enabled:
        raise RuntimeError(f"Failed to find C compiler: CUDA builds of torch send this aten::{name} to Triton.")
    if kwargs.get("generator") is not None:
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
    is_strict = (
        torch.are_deterministic_algorithms_enabled() and not torch.is_deterministic_algorithms_warn_only_enabled()
    )
    if is_strict and _is_nondeterministic(name, args):
        raise RuntimeError(f"{name} does not have a deterministic implementation on CUDA.")


def _check_devices(name, args, tensors, written):
    if name in INDEXING and args[0].is_cuda:
        tensors = [args[0], *(index for index in args[1] if index is not None and index.is_cuda), *args[2:3]]
    devices = {t.device for t in tensors if t.is_cuda or t.dim() or t is written or name in NO_CPU_SCALARS}
    if len(devices) > 1:
        found = " and ".join(sorted(map(str, devices)))
        raise RuntimeError(f"Expected all tensors to be on the same device, but found {found}! (aten::{name})")


def _goes_to_triton(name, args):
    """As on a machine without a compiler, such as our image. The condition is torch's own."""
    return name == "bmm" and _is_outer_product(*args[:2])


def _is_nondeterministic(name, args):
    if name in ("median", "nanmedian", "bincount"):  # with an axis, or with weights
        return len(args) > 1 and args[1] is not None
    return name in NONDETERMINISTIC or (name == "cumsum" and args[0].is_floating_point())


def events(name, func, args, kwargs):
    """The launches, syncs and uploads of one call."""
    if name in COPIES:
        source, target = (args[1], args[0].device) if name == "copy_" else (args[0], kwargs.get("device"))
        if target is not None and target.type == "cpu":
            return ["sync"]
        return ["launch" if isinstance(source, int | float) or source.is_cuda else "upload"]
    found = ["launch"] if _has_kernel(name, func) else []
    if name in INDEXING:
        indices = [index for index in args[1] if index is not None]
        is_masked_fill = name != "index" and len(indices) == 1 and args[2].is_cpu
        found += ["upload" for index in indices if index.is_cpu]
        found += ["sync" for index in indices if index.is_cuda and index.dtype == torch.bool and not is_masked_fill]
    elif name in SYNCING or (name == "repeat_interleave" and kwargs.get("output_size") is None):
        found.append("sync")
    return found


@cache
def _has_kernel(name, func):
    return not (func.is_view or name in NO_KERNEL or torch.Tag.inplace_view in func.tags)

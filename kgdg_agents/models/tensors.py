"""Small tensor helpers, and the legend that all models use.

Shapes: B rows, S source tokens, T target tokens, P plan positions, V vocabulary, D width.
In every mask, True marks a real token, one that may be attended to.
"""

import hashlib
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

_SAMPLED_ROWS = 4
_bf16_copies, _host_copies = WeakTensorKeyDictionary(), WeakTensorKeyDictionary()


def sent(host: Tensor, device: torch.device) -> Tensor:
    """A copy on the device, which `on_host` can read without waiting. Neither may change."""
    # Detached, as a CPU gives the same object, which would then keep itself alive.
    copy = host.detach().to(device, non_blocking=True)
    _host_copies[copy] = host
    return copy


def on_host(tensor: Tensor) -> Tensor:
    return _host_copies[tensor] if tensor in _host_copies else tensor.cpu()


def read_together(vectors: Sequence[Tensor]) -> list[Tensor]:
    """Copies on the host, in fp32. One transfer waits for the device only once."""
    joined = torch.cat([vector.detach().float() for vector in vectors])
    return list(joined.cpu().split([len(vector) for vector in vectors]))


def pad(rows: Sequence[Sequence[int]], value: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Ids [B, T] padded on the right, and their mask."""
    width = max(map(len, rows))
    ids = torch.tensor([[*row, *[value] * (width - len(row))] for row in rows])
    lengths = torch.tensor([len(row) for row in rows])
    return sent(ids, device), sent(torch.arange(width) < lengths[:, None], device)


def indices_of(mask: Tensor) -> Tensor:
    """Where the real tokens lie in the flattened mask."""
    return on_host(mask).flatten().nonzero()[:, 0].to(mask.device, non_blocking=True)


def pack(padded: Tensor, mask: Tensor) -> Tensor:
    """`padded[mask]`, for a mask [B, T]."""
    return padded.flatten(0, 1).index_select(0, indices_of(mask))


def unpack(tokens: Tensor, mask: Tensor) -> Tensor:
    """The inverse of `pack`, with zeros for padding."""
    zeros = tokens.new_zeros(mask.numel(), *tokens.shape[1:])
    return zeros.index_copy(0, indices_of(mask), tokens).unflatten(0, mask.shape)


def masked_mean(states: Tensor, mask: Tensor) -> Tensor:
    """[B, D] from states [B, T, D]."""
    return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


def generator_for(*keys: object) -> torch.Generator:
    """A CPU generator that depends on the keys alone, in any process and on any machine."""
    digest = hashlib.blake2b(repr(keys).encode(), digest_size=7).digest()
    return torch.Generator().manual_seed(int.from_bytes(digest, "big"))


def sample_of(weight: Tensor) -> Tensor:
    """A few rows, to fingerprint a weight without reading all of a memory-mapped file."""
    return weight.detach()[:: -(-len(weight) // _SAMPLED_ROWS)] if weight.dim() > 1 else weight


def precast(frozen: Tensor) -> Tensor:
    """Under autocast, a kept bf16 copy of a weight that never changes. Otherwise the weight."""
    if not torch.is_autocast_enabled(frozen.device.type):
        return frozen
    if frozen not in _bf16_copies or _bf16_copies[frozen].device != frozen.device:
        _bf16_copies[frozen] = frozen.detach().bfloat16()
    return _bf16_copies[frozen]

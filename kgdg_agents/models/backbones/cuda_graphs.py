"""Decoding steps as a CUDA graph, since a GPU runs one token faster than Python launches it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kgdg_agents.models.backbones.attention import KeyValueCache, KeyValues

# A decoder's layers, from one token's embedding, something to `append` to, and a mask over it.
Layers = Callable[[Tensor, Any, Tensor], Tensor]

# Graphs share a stream and a pool of memory, or each reply would leave one of each behind.
_last_capture: dict[torch.device, tuple[torch.cuda.Stream, torch.cuda.CUDAGraph]] = {}


def replay_step(layers: Layers, placed: Tensor, cache: KeyValueCache) -> Tensor:
    """The state for one token [1, 1, D]. A graph serves until the cache moves its store."""
    assert cache.store is not None
    _, rows, heads, _, width = cache.store.shape
    store = cache.reserve((rows, heads, 1, width), cache.store.new_empty)
    if cache.replay is None or cache.replay.store is not store:
        cache.replay = _GraphedStep(layers, placed, store, cache.length)
    states = cache.replay(placed, cache.length)
    cache.length += 1
    return states


class _GraphedStep:
    """Has no shape or address that changes, as a graph requires. A CPU just runs it."""

    def __init__(self, layers: Layers, placed: Tensor, store: Tensor, position: int) -> None:
        self.store, self._layers, self._input = store, layers, placed.clone()
        self._indices = torch.arange(store.shape[3], device=store.device)
        self._position = self._indices.new_tensor([position])
        self._graph = self._capture() if store.is_cuda else None

    def __call__(self, placed: Tensor, position: int) -> Tensor:
        self._input.copy_(placed)
        self._position.fill_(position)
        if self._graph is None:
            return self._run()
        self._graph.replay()
        return self._output.clone()

    def append(self, layer: int, keys: Tensor, values: Tensor) -> KeyValues:
        all_keys = self.store[2 * layer].index_copy_(2, self._position, keys)
        return all_keys, self.store[2 * layer + 1].index_copy_(2, self._position, values)

    def _run(self) -> Tensor:
        return self._layers(self._input, self, (self._indices <= self._position).view(1, 1, 1, -1))

    def _capture(self) -> torch.cuda.CUDAGraph:
        device = self.store.device
        stream, last = _last_capture.get(device) or (torch.cuda.Stream(device), None)
        graph = torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        # `torch.cuda.graph` would also empty the allocator's cache, once for every reply.
        with torch.cuda.stream(stream):
            self._run()  # Libraries set themselves up at first use, which cannot be captured.
            graph.capture_begin(pool=last.pool() if last else None)
            self._output = self._run()
            graph.capture_end()
        torch.cuda.current_stream().wait_stream(stream)
        _last_capture[device] = stream, graph
        return graph

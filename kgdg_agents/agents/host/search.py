"""Runs ParlAI's tree searches (`--inference`) over our decoders."""

from collections.abc import Callable, Sequence

import torch
from parlai.core.torch_generator_agent import TreeSearch

from kgdg_agents.models.decoding import Decoding
from kgdg_agents.models.tensors import generator_for


def for_self_chat(generators: Sequence[torch.Generator], chat: int) -> Sequence[torch.Generator]:
    """A reply's seed comes from its context, so every chat would repeat the first."""
    return generators if chat <= 1 else [generator_for(g.initial_seed(), chat) for g in generators]


def tree_search(
    decoding: Decoding,
    generators: Sequence[torch.Generator],
    new_search: Callable[[], TreeSearch],
    max_length: int,
    temperature: float,
) -> list[list[int]]:
    """Unlike ParlAI's loop, this one drops finished rows, and samples each from its own seed."""
    searches = [new_search().set_context(torch.tensor(source)) for source in decoding.sources]
    width = searches[0].beam_size
    active = list(range(len(searches)))
    for step in range(max_length):
        logits = decoding.logits()
        log_probabilities = (logits.float() / temperature).log_softmax(-1).cpu()
        rows_each = 1 if step == 0 else width
        parents, tokens, still_active = [], [], []
        for place, index in enumerate(active):
            search, first_row = searches[index], place * rows_each
            rows = log_probabilities[first_row : first_row + rows_each].expand(width, -1).clone()
            # ParlAI's samplers draw from the global generator.
            with torch.random.fork_rng(devices=[]):
                torch.set_rng_state(generators[index].get_state())
                search.advance(rows, step)
                generators[index].set_state(torch.get_rng_state())
            if not search.is_done():
                still_active.append(index)
                parents.append(first_row + search.get_backtrack_from_current_step() % rows_each)
                tokens.append(search.get_output_from_current_step())
        active = still_active
        if not active or step == max_length - 1:
            break
        decoding.advance(torch.cat(parents).to(logits.device), torch.cat(tokens).to(logits.device))
    # Each hypothesis comes between a start and an end token.
    return [search.get_rescored_finished(n_best=1)[0][0][1:-1].tolist() for search in searches]

"""Runs ParlAI's tree searches (`--inference`) over our decoders."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from parlai.core.torch_generator_agent import TorchGeneratorAgent, TreeSearch

from kgdg_agents.models.decoding import Decoding, greedy
from kgdg_agents.models.tensors import generator_for


class Generating(TorchGeneratorAgent):
    """The mixin that turns an agent's decoding flags into a greedy, beam or sampling search."""

    def search(self, decoding: Decoding, generators: Sequence[torch.Generator]) -> list[list[int]]:
        blocks_more = self.beam_context_block_ngram > 0 or any(self.beam_block_list.items())
        if self.opt["inference"] == "greedy" and not blocks_more:
            # Our greedy search is faster than ParlAI's. As there, the last position is kept for the
            # end token.
            limit = self.label_truncate - 1
            return greedy(decoding, limit, self.beam_min_length, self.beam_block_ngram)
        if self.opt.get("selfchat_task") and (chat := self.history.episodes_begun) > 1:
            # A reply's seed comes from its context, so every chat would repeat the first.
            generators = [generator_for(each.initial_seed(), chat) for each in generators]
        return tree_search(
            decoding, generators, self._new_search, self.label_truncate, self.temperature
        )

    def _new_search(self) -> TreeSearch:
        search = self._treesearch_factory("cpu").set_block_list(self.beam_block_list)
        search.min_length = self.beam_min_length  # ParlAI ignores it in greedy search.
        return search

    def _load_beam_block_list(self) -> Any:
        block_list = super()._load_beam_block_list()
        # Inside a sentence, a word's first token includes the space before it.
        for phrase in list(block_list._phrases):
            block_list._add_literal(" " + phrase)
        return block_list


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
        for row, index in enumerate(active):
            search, first_row = searches[index], row * rows_each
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

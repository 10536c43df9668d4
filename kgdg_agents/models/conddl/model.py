"""ConDDL's parts put together, and how they reply (§3.4)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from kgdg_agents.dialogue import Context, Evidence, Example, Piece
from kgdg_agents.models.backbones import Backbone, Tokenizer
from kgdg_agents.models.conddl.config import Architecture, Settings
from kgdg_agents.models.conddl.generator import Direction, Encoded, Generator, Plan
from kgdg_agents.models.conddl.inputs import Layout, Source
from kgdg_agents.models.conddl.selector import Candidates, Selector, Stage
from kgdg_agents.models.decoding import Search
from kgdg_agents.models.lora import add_adapters
from kgdg_agents.models.losses import Loss
from kgdg_agents.models.sentence_encoder import SentenceEncoder
from kgdg_agents.models.tensors import generator_for


@dataclass(frozen=True)
class Reply:
    """`text` is None where generation was skipped. `loss` is that of the reference, if any."""

    text: str | None
    evidence: tuple[Evidence, ...]
    knowledge_cut: int
    loss: Loss | None
    reselected: bool = False


@dataclass(frozen=True)
class Recovered:
    """The knowledge behind a reply: as the backward model writes it, and as found in the pool."""

    generated: str
    evidence: tuple[Evidence, ...]


class Conddl(nn.Module):
    def __init__(
        self,
        architecture: Architecture,
        settings: Settings,
        bart: Backbone,
        sentence_backbone: Backbone | None,
    ) -> None:
        super().__init__()
        self.architecture, self.settings = architecture, settings
        self.generator = Generator(bart.network, architecture, settings)
        self.tokenizer = Tokenizer(bart.serialized_tokenizer)
        words = self.generator.words
        self.layout = Layout(self.tokenizer, settings, words.bos, words.eos)
        self.layout.check_fits(bart.network.config.max_position_embeddings, architecture.plan_length)
        if sentence_backbone is not None:
            encoder = SentenceEncoder(sentence_backbone, architecture.train_selector_backbone)
            if architecture.train_selector_backbone and architecture.lora_rank:
                add_adapters(encoder.network, architecture.lora_rank)
            width = self.generator.width if architecture.dual_learning else None
            self.selector = Selector(encoder, width)

    @torch.no_grad()
    def reply(self, examples: Sequence[Example], search: Search, write: bool = True) -> list[Reply]:
        """Reply to each context. Only the gold mode lets an example's answers shape its reply."""
        contexts = [example.context for example in examples]
        evidence: list[tuple[Evidence, ...]] = [() for _ in examples]
        iterations = 0
        if self.settings.knowledge_mode == "gold":
            evidence = [self._gold_evidence(example) for example in examples]
        elif self.settings.knowledge_mode == "selected":
            pools = [self.selector.read(context) for context in contexts]
            evidence = [self.choose(pool, self.selector.prior(pool)) for pool in pools]
            iterations = self.settings.dual_iterations if self.architecture.dual_learning else 0

        first_pieces = [_pieces(chosen) for chosen in evidence]
        texts: dict[int, str] = {}
        cuts: dict[int, int] = {}
        losses: dict[int, Loss] = {}
        rows = list(range(len(examples)))
        for remaining in range(iterations, -1, -1):
            sources = [self.layout.forward(contexts[row], _pieces(evidence[row])) for row in rows]
            encoded, plan, generators = self._plan(sources, Direction.FORWARD)
            cuts.update(zip(rows, (source.knowledge_cut for source in sources), strict=True))
            if write or remaining:
                written = self._write(encoded, plan, search, generators)
                texts.update(zip(rows, written, strict=True))
            losses.update(self._score_references(encoded, plan, examples, rows))
            rows = [row for row in rows if remaining and contexts[row].pool]
            if not rows:
                break
            drafts = [self.layout.backward(contexts[row], texts[row]) for row in rows]
            summaries = self.generator.summarize(*self._plan(drafts, Direction.BACKWARD)[:2])
            before = [_pieces(chosen) for chosen in evidence]
            for row, summary in zip(rows, summaries, strict=True):
                logits = self.selector.posterior(pools[row], Stage.DRAFT, texts[row], summary)
                evidence[row] = self.choose(pools[row], logits)
            # Noise is seeded by the source, so the same selection would give the same reply again.
            rows = [row for row in rows if _pieces(evidence[row]) != before[row]]
            if not rows:
                break
        return [
            Reply(
                texts[row] if write else None,
                chosen,
                cuts[row],
                losses.get(row),
                reselected=_pieces(chosen) != first_pieces[row],
            )
            for row, chosen in enumerate(evidence)
        ]

    @torch.no_grad()
    def recover(
        self, contexts: Sequence[Context], replies: Sequence[str], search: Search
    ) -> list[Recovered]:
        """The backward model alone: K' = f_BW(U, R), and the selection that follows from it."""
        sources = [self.layout.backward(*pair) for pair in zip(contexts, replies, strict=True)]
        encoded, plan, generators = self._plan(sources, Direction.BACKWARD)
        written = self._write(encoded, plan, search, generators)
        summaries = self.generator.summarize(encoded, plan)
        recovered = []
        for context, reply, text, summary in zip(contexts, replies, written, summaries, strict=True):
            pool = self.selector.read(context)
            logits = self.selector.posterior(pool, Stage.REPLY, reply, summary)
            recovered.append(Recovered(text, self.choose(pool, logits)))
        return recovered

    def choose(self, pool: Candidates, logits: Tensor) -> tuple[Evidence, ...]:
        return pool.choose(logits, self.settings.num_evidence)

    def _gold_evidence(self, example: Example) -> tuple[Evidence, ...]:
        gold = example.gold
        if gold is None:
            pool = self.selector.read(example.context)
            threshold = self.settings.match_threshold
            label = self.selector.label(pool, None, example.reference or "", threshold)
            gold = pool.pieces[label : label + 1]
        return tuple(Evidence(piece, 1.0) for piece in gold[: self.settings.num_evidence])

    def _plan(
        self, sources: Sequence[Source], direction: Direction
    ) -> tuple[Encoded, Plan | None, list[torch.Generator]]:
        # Seeded by its own source, an example's noise does not depend on its batch.
        generators = [generator_for(self.settings.seed, source.ids) for source in sources]
        encoded = self.generator.encode(sources, direction)
        plan = self.generator.plan(encoded, generators, self.settings.diffusion_steps)
        return encoded, plan, generators

    def _write(
        self, encoded: Encoded, plan: Plan | None, search: Search, generators: list[torch.Generator]
    ) -> list[str]:
        written = self.generator.write(encoded, plan, search, generators)
        return [self.tokenizer.decode(ids) for ids in written]

    def _score_references(
        self, encoded: Encoded, plan: Plan | None, examples: Sequence[Example], rows: list[int]
    ) -> dict[int, Loss]:
        references = [examples[row].reference for row in rows]
        if all(reference is None for reference in references):
            return {}
        targets = [self.layout.reply_target(reference or "") for reference in references]
        loss = self.generator.likelihood(encoded, plan, targets)
        return {
            row: loss.rows(slice(place, place + 1))
            for place, row in enumerate(rows)
            if loss is not None and references[place] is not None
        }


def _pieces(evidence: Sequence[Evidence]) -> list[Piece]:
    return [item.piece for item in evidence]

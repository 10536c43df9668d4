"""ConDDL's parts put together, and how they reply (§3.4)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from kgdg_agents.dialogue import Context, Evidence, Example, Piece
from kgdg_agents.metrics.overlap import f1
from kgdg_agents.models.backbones.encoder_decoder import encoder_decoder
from kgdg_agents.models.backbones.lora import add_adapters
from kgdg_agents.models.backbones.pretrained import Backbone
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder
from kgdg_agents.models.backbones.tokenizer import Tokenizer
from kgdg_agents.models.conddl.config import Architecture, Settings
from kgdg_agents.models.conddl.generator import Direction, Encoded, Generator, Plan
from kgdg_agents.models.conddl.inputs import Layout, Source
from kgdg_agents.models.conddl.selector import Candidates, Selector, Stage
from kgdg_agents.models.conddl.tracing import PlanTracer, Trace
from kgdg_agents.models.decoding import Search
from kgdg_agents.models.losses import Loss
from kgdg_agents.models.tensors import generator_for


@dataclass(frozen=True)
class Reply:
    """`loss` is that of the example's reference, if it has one."""

    text: str
    evidence: tuple[Evidence, ...]
    knowledge_cut: int
    loss: Loss | None
    reselected: bool = False
    plan: Trace = ()
    # The first reply, where the dual loop has looked at it.
    draft: "Reply | None" = None
    # The whole pool by the selector's final scores, where the example has gold to compare it with.
    ranking: tuple[Piece, ...] | None = None

    @property
    def pieces(self) -> list[Piece]:
        return [item.piece for item in self.evidence]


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
        backbone: Backbone,
        sentence_backbone: Backbone | None = None,
    ) -> None:
        super().__init__()
        self.architecture, self.settings = architecture, settings
        parts = encoder_decoder(backbone.network)
        self.generator = Generator(parts, architecture, settings)
        self.tokenizer = Tokenizer(backbone.serialized_tokenizer)
        words = self.generator.words
        self.layout = Layout(self.tokenizer, settings, words.bos, words.eos)
        self.layout.check_fits(parts.positions, architecture.plan_length)
        if sentence_backbone is not None:
            encoder = SentenceEncoder(sentence_backbone, architecture.train_selector_backbone)
            if architecture.train_selector_backbone and architecture.lora_rank:
                add_adapters(encoder.network, architecture.lora_rank)
            width = self.generator.width if architecture.dual_learning else None
            self.selector = Selector(encoder, width)

    def large_layers(self) -> list[nn.Module]:
        return [self.generator]

    @torch.no_grad()
    def reply(
        self, examples: Sequence[Example], search: Search, write: bool = True, traces: bool = False
    ) -> list[Reply]:
        """Reply to each context. Only the gold mode lets an example's answers shape its reply.

        Without `write`, text is generated only where the dual loop needs it. With `traces`,
        replies keep a trace of their plans.
        """
        mode = self.settings.knowledge_mode
        if mode != "selected":
            given = [self._gold_evidence(e) if mode == "gold" else () for e in examples]
            return self._respond(examples, given, search if write else None, traces)

        pools = [self.selector.read(example.context) for example in examples]
        logits = [self.selector.prior(pool) for pool in pools]
        evidence = list(map(self.choose, pools, logits))
        iterations = self.settings.dual_iterations if self.architecture.dual_learning else 0
        unsettled = [row for row, pool in enumerate(pools) if iterations and pool.leaves_a_choice]
        replies = self._respond(examples, evidence, search if write or unsettled else None, traces)
        first = {row: replies[row] for row in unsettled}
        for _ in range(iterations):
            before = [reply.pieces for reply in replies]
            drafts = [(examples[row].context, pools[row], replies[row].text) for row in unsettled]
            for row, posterior in zip(unsettled, self._posteriors(drafts), strict=True):
                logits[row] = posterior
                replies[row] = replace(replies[row], evidence=self.choose(pools[row], posterior))
            # Noise is seeded by the source, so the same selection would give the same reply again.
            unsettled = [row for row in unsettled if replies[row].pieces != before[row]]
            refined = self._respond(
                [examples[row] for row in unsettled],
                [replies[row].evidence for row in unsettled],
                search,
                traces,
            )
            for row, reply in zip(unsettled, refined, strict=True):
                replies[row] = reply
        for row, draft in first.items():
            reselected = replies[row].pieces != draft.pieces
            replies[row] = replace(replies[row], reselected=reselected, draft=draft)
        for row, example in enumerate(examples):
            if example.gold is not None:
                replies[row] = replace(replies[row], ranking=pools[row].best_first(logits[row]))
        return replies

    @torch.no_grad()
    def score(self, context: Context, evidence: Sequence[Piece], replies: Sequence[str]) -> Loss:
        """The loss that each reply would have as the reference, given that evidence."""
        encoded, plan, _ = self._plan([self.layout.forward(context, evidence)], Direction.FORWARD)
        targets = [self.layout.reply_target(reply) for reply in replies]
        return self.generator.likelihood_of_each(encoded, plan, targets)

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
        for context, reply, text, summary in zip(
            contexts, replies, written, summaries, strict=True
        ):
            pool = self.selector.read(context)
            logits = self.selector.posterior(pool, Stage.REPLY, reply, summary)
            recovered.append(Recovered(text, self.choose(pool, logits)))
        return recovered

    def choose(self, pool: Candidates, logits: Tensor) -> tuple[Evidence, ...]:
        return pool.choose(logits, self.settings.num_evidence)

    def _respond(
        self,
        examples: Sequence[Example],
        evidence: Sequence[tuple[Evidence, ...]],
        search: Search | None,
        traces: bool = False,
    ) -> list[Reply]:
        """The forward model, R' = f_FW(U, K). It scores the references once its plans are made."""
        if not examples:
            return []
        sources = [
            self.layout.forward(example.context, [item.piece for item in chosen])
            for example, chosen in zip(examples, evidence, strict=True)
        ]
        count, samples = len(sources), self.settings.num_samples if search else 1
        tracer = PlanTracer() if traces else None
        encoded, plan, generators = self._plan(sources, Direction.FORWARD, samples, tracer)
        rows = torch.arange(count * samples, device=encoded.ids.device)
        repeated = encoded.rows(rows % count) if samples > 1 else encoded
        texts = self._write(repeated, plan, search, generators) if search else [""] * count
        picked = [row + count * consensus(texts[row::count]) for row in range(count)]
        loss = None
        if any(example.reference is not None for example in examples):
            targets = [self.layout.reply_target(example.reference or "") for example in examples]
            loss = self.generator.likelihood(encoded, plan and plan.rows(rows[:count]), targets)
        return [
            Reply(
                texts[picked[row]],
                evidence[row],
                sources[row].knowledge_cut,
                loss.rows(slice(row, row + 1)) if loss and example.reference is not None else None,
                plan=tracer.trace(picked[row], self.tokenizer) if tracer else (),
            )
            for row, example in enumerate(examples)
        ]

    def _posteriors(self, drafts: Sequence[tuple[Context, Candidates, str]]) -> list[Tensor]:
        if not drafts:
            return []
        sources = [self.layout.backward(context, draft) for context, _, draft in drafts]
        encoded, plan, _ = self._plan(sources, Direction.BACKWARD)
        summaries = self.generator.summarize(encoded, plan)
        return [
            self.selector.posterior(pool, Stage.DRAFT, draft, summary)
            for (_, pool, draft), summary in zip(drafts, summaries, strict=True)
        ]

    def _gold_evidence(self, example: Example) -> tuple[Evidence, ...]:
        gold = example.gold
        if gold is None:
            pool = self.selector.read(example.context)
            threshold = self.settings.match_threshold
            label = self.selector.label(pool, None, example.reference or "", threshold)
            gold = pool.pieces[label : label + 1]
        return tuple(Evidence(piece, 1.0) for piece in gold[: self.settings.num_evidence])

    def _plan(
        self,
        sources: Sequence[Source],
        direction: Direction,
        samples: int = 1,
        tracer: PlanTracer | None = None,
    ) -> tuple[Encoded, Plan | None, list[torch.Generator]]:
        # Seeded by its own source, an example's noise does not depend on its batch.
        generators = [generator_for(self.settings.seed, source.ids) for source in sources]
        for sample in range(1, samples):
            generators += [generator_for(self.settings.seed, s.ids, sample) for s in sources]
        encoded = self.generator.encode(sources, direction)
        plan = self.generator.plan(encoded, generators, self.settings.diffusion_steps, tracer)
        return encoded, plan, generators

    def _write(
        self, encoded: Encoded, plan: Plan | None, search: Search, generators: list[torch.Generator]
    ) -> list[str]:
        written = self.generator.write(encoded, plan, search, generators)
        return [self.tokenizer.decode(ids) for ids in written]


def consensus(texts: Sequence[str]) -> int:
    """The place of the text with the highest mean F1 against the others. The first wins a tie."""
    if len(texts) == 1:
        return 0
    totals = [
        math.fsum(f1(text, [other]) for j, other in enumerate(texts) if j != i)
        for i, text in enumerate(texts)
    ]
    return totals.index(max(totals))

"""ConDDL's parts put together, and how they reply (§3.4)."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import nn

from kgdg_agents.dialogue import Context, Evidence, Example, Piece
from kgdg_agents.models.backbones.cross_encoder import Reranker
from kgdg_agents.models.backbones.encoder_decoder import encoder_decoder
from kgdg_agents.models.backbones.lora import add_adapters
from kgdg_agents.models.backbones.pretrained import Backbone
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder
from kgdg_agents.models.backbones.tokenizer import Tokenizer
from kgdg_agents.models.conddl import dual_loop
from kgdg_agents.models.conddl.as_published import Reselector, Stage, reselect_by_vector
from kgdg_agents.models.conddl.config import Architecture, Settings
from kgdg_agents.models.conddl.cues import Cues
from kgdg_agents.models.conddl.dual_loop import LoopState
from kgdg_agents.models.conddl.generator import Generator
from kgdg_agents.models.conddl.inputs import SourceLayout
from kgdg_agents.models.conddl.selector import Selector
from kgdg_agents.models.conddl.writer import Generation, Recovered, Writer
from kgdg_agents.models.decoding import Search
from kgdg_agents.models.losses import Loss
from kgdg_agents.models.swapping import Swap


class Conddl(nn.Module):
    def __init__(
        self,
        architecture: Architecture,
        settings: Settings,
        backbone: Backbone,
        sentence_backbone: Backbone | None = None,
        reranker_backbone: Backbone | None = None,
    ) -> None:
        super().__init__()
        self.architecture, self.settings = architecture, settings
        self.tokenizer = Tokenizer(backbone.serialized_tokenizer)
        parts = encoder_decoder(backbone.network, self.tokenizer.vocabulary())
        self.generator = Generator(parts, self.tokenizer, architecture, settings)
        self.layout = SourceLayout(self.tokenizer, settings, parts.words, parts.reads_instructions)
        self.layout.check_fits(parts.positions, architecture.plan_length)
        self.swap, by_vector = Swap(), architecture.reselects_by_vector
        self.writer = Writer(self.generator, self.layout, settings, self.swap, by_vector)
        if sentence_backbone is not None:
            encoder = SentenceEncoder(sentence_backbone, architecture.train_selector_backbone)
            if architecture.train_selector_backbone and architecture.lora_rank:
                add_adapters(encoder.network, architecture.lora_rank)
            width = self.generator.width if architecture.dual_learning else None
            reranker = Reranker(reranker_backbone) if reranker_backbone else None
            cues = Cues(encoder.width, reranker) if architecture.selector_cues else None
            self.selector = (Reselector if by_vector else Selector)(encoder, cues, width)

    def large_layers(self) -> list[nn.Module]:
        return [self.generator]

    @torch.no_grad()
    def reply(
        self, examples: Sequence[Example], search: Search, write: bool = True, traces: bool = False
    ) -> list[Generation]:
        """A reply to each example. Only the gold mode reads an example's gold or reference for it.

        Without `write`, text is generated only where the dual loop needs it. With `traces`,
        replies keep a trace of their plans.
        """
        mode, wanted = self.settings.knowledge_mode, search if write else None
        if mode != "selected":
            given = [self._gold_evidence(e) if mode == "gold" else () for e in examples]
            return self.writer.respond(examples, given, wanted, traces)

        if len(examples) > 1:  # Sentences of like length then share a batch, with less padding.
            self.selector.encoder.read_ahead([replace(e, reference=None) for e in examples])
        turns = list(map(self._select, examples))
        picks = self.swap("selector", [turn.evidence for turn in turns])
        for turn, evidence in zip(turns, picks, strict=True):
            turn.evidence = evidence
        if self._loops and isinstance(self.selector, Reselector):
            reselect_by_vector(self.writer, self.selector, turns, search, traces)
        elif self._loops:
            dual_loop.rank_drafts(self.writer, turns, search, traces)
        dual_loop.write_missing(self.writer, turns, wanted, traces)
        return list(map(self._finished, turns))

    @property
    def swappable(self) -> list[str]:
        """The modules that shape a reply under these settings."""
        plans = self.settings.diffusion_steps and self.settings.always_plan
        used = {
            "plan": self.architecture.diffusion and plans,
            "backward": self._loops,
            "selector": self.settings.knowledge_mode == "selected",
        }
        return [module for module, is_used in used.items() if is_used]

    @torch.no_grad()
    def score(self, context: Context, evidence: Sequence[Piece], replies: Sequence[str]) -> Loss:
        """The loss that each reply would have as the reference, given that evidence."""
        return self.writer.score(context, evidence, replies)

    @torch.no_grad()
    def recover(
        self, contexts: Sequence[Context], replies: Sequence[str], search: Search
    ) -> list[Recovered]:
        """The backward model: K' = f_BW(U, R), and the selection that follows from it."""
        written, summaries = self.writer.generate_knowledge(contexts, replies, search)
        recovered, count = [], self.settings.num_evidence
        for row, (context, reply) in enumerate(zip(contexts, replies, strict=True)):
            pool = self.selector.read(context)
            if isinstance(self.selector, Reselector):
                logits = self.selector.posterior(pool, Stage.REPLY, reply, summaries[row])
            else:
                logits = dual_loop.source_logits(self.writer, self.selector, pool, reply)
            recovered.append(Recovered(written[row], pool.choose(logits, count)))
        return recovered

    @property
    def _loops(self) -> bool:
        """Whether the dual loop runs. After a swap, it would restore the turn's own selection."""
        is_on = self.architecture.dual_learning and self.settings.dual_iterations > 0
        selects = self.settings.knowledge_mode == "selected" and not self.swap.is_on("selector")
        return is_on and selects

    def _select(self, example: Example) -> LoopState:
        pool = self.selector.read(example.context)
        logits = self.selector.prior(pool)
        return LoopState(example, pool, logits, pool.choose(logits, self.settings.num_evidence))

    def _finished(self, turn: LoopState) -> Generation:
        assert turn.reply is not None
        reply, draft = turn.reply, turn.draft
        if draft is not None:
            # A ranked draft was written from one piece alone.
            compared = reply.pieces if self.architecture.reselects_by_vector else reply.pieces[:1]
            reply = replace(reply, reselected=compared != draft.pieces, draft=draft)
        if turn.example.gold is None:
            return reply
        ranked = turn.pool.rank(turn.logits.softmax(0), len(turn.pool.pieces))
        return replace(reply, ranking=tuple(item.piece for item in ranked))

    def _gold_evidence(self, example: Example) -> tuple[Evidence, ...]:
        gold = example.gold
        if gold is None:
            pool = self.selector.read(example.context)
            threshold = self.settings.match_threshold
            label = self.selector.label(pool, None, example.reference, threshold)
            gold = pool.pieces[label : label + 1]
        return tuple(Evidence(piece, 1.0) for piece in gold[: self.settings.num_evidence])

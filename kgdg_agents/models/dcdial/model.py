"""DcDial's parts, and how they make a reply."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from kgdg_agents.dialogue import Context, Evidence, Example, Piece
from kgdg_agents.models.backbones.causal import Past, language_model
from kgdg_agents.models.backbones.lora import add_adapters
from kgdg_agents.models.backbones.pretrained import Backbone
from kgdg_agents.models.backbones.sentence_encoder import SentenceEncoder, cosines
from kgdg_agents.models.backbones.tokenizer import Tokenizer
from kgdg_agents.models.dcdial.config import Architecture, Settings
from kgdg_agents.models.dcdial.decoder import Decoder, Target
from kgdg_agents.models.dcdial.encoder import SemanticEncoder, Stack, WhitenedWords
from kgdg_agents.models.dcdial.inputs import InputLayout, Prompt, Summary
from kgdg_agents.models.dcdial.labels import KnowledgeLabeller
from kgdg_agents.models.dcdial.pretrained_encoder import PretrainedEncoder
from kgdg_agents.models.decoding import Decoding, Search, Unrepeated
from kgdg_agents.models.losses import Loss, in_small_batches
from kgdg_agents.models.swapping import Swap
from kgdg_agents.models.tensors import generator_for


@dataclass(frozen=True)
class DcdialReply:
    text: str
    evidence: tuple[Evidence, ...]
    # The gate's probability of using knowledge, whatever tag was then set. None without a gate.
    gate: float | None
    knowledge_cut: int
    # The reference's loss, where there is a reference.
    loss: Loss | None
    # The whole pool by closeness to the text, where the example has gold to compare it with.
    ranking: tuple[Piece, ...] | None = None


class Dcdial(nn.Module):
    def __init__(
        self,
        architecture: Architecture,
        settings: Settings,
        non_informative: Sequence[str],
        backbone: Backbone,
        selector_backbone: Backbone,
    ) -> None:
        super().__init__()
        self.architecture, self.settings = architecture, settings
        self.tokenizer = Tokenizer(backbone.serialized_tokenizer)
        self.sentences = SentenceEncoder(selector_backbone, trainable=False)
        self.labeller = KnowledgeLabeller(self.sentences, non_informative)
        language = language_model(backbone, settings.dropout)
        if architecture.lora_rank:
            add_adapters(language.body, architecture.lora_rank)
        self.layout = InputLayout(self.tokenizer, self.sentences, architecture, settings, language)
        self.swap = Swap()
        self.encoder: SemanticEncoder | PretrainedEncoder | None = None
        if architecture.semantic_encoder and architecture.encoder_start == "pretrained":
            has_gate = architecture.knowledge_classifier
            self.encoder = PretrainedEncoder(self.sentences, self.layout, has_gate)
        elif architecture.semantic_encoder:
            words = WhitenedWords(language), language.width
            self.encoder = SemanticEncoder(*words, self.layout, architecture, settings.dropout)
        self.decoder = Decoder(
            language,
            self.layout,
            self.encoder.width if self.encoder else None,
            architecture.knowledge_classifier,
        )

    def train(self, mode: bool = True) -> "Dcdial":
        super().train(mode)
        if self.encoder and not next(self.encoder.parameters()).requires_grad:
            # A frozen encoder gives the same Y_T in training as it will at inference.
            self.encoder.eval()
        return self

    def large_layers(self) -> list[nn.Module]:
        modules = self.encoder.children() if self.encoder else ()
        return [self.decoder.language.body, *(m for m in modules if isinstance(m, Stack))]

    @property
    def swappable(self) -> list[str]:
        """The modules that shape a reply under these settings."""
        is_gated = self.decoder.gate is not None and self.settings.use_knowledge == "auto"
        return ["Y_T"] * (self.encoder is not None) + ["gate"] * is_gated

    def summarise(self, examples: Sequence[Example], recalls: bool = True) -> list[Summary] | None:
        """Each example's Y_T, or None without an encoder. Only the decoder needs `recalls`."""
        if self.encoder is None:
            return None
        own = self.encoder([example.context for example in examples], recalls)
        # Swapping Y_T leaves each turn its own gate, which is tested by another swap.
        return [replace(y, gate=o.gate) for y, o in zip(self.swap("Y_T", own), own, strict=True)]

    def tag(self, example: Example) -> bool:
        """People's mark where the corpus has one, and otherwise Eq. 8."""
        if self.architecture.learn_marks and example.gold is not None:
            return bool(example.gold)
        return self.labeller(example.reference or "", example.context.pool)

    @torch.no_grad()
    def reply(
        self, examples: Sequence[Example], search: Search, write: bool = True
    ) -> list[DcdialReply]:
        prompts = [self.layout.prompt(example.context) for example in examples]
        gates, probabilities, past = self._read(examples, prompts)
        losses = self._score(examples, past, probabilities)
        tags = (probabilities >= self.settings.gate_threshold).long()
        texts = [""] * len(prompts)
        if write:
            generators = [generator_for(self.settings.seed, prompt.ids) for prompt in prompts]
            decoding: Decoding = self.decoder.start(prompts, past, tags)
            if size := self.settings.repeat_block_ngram:
                earlier = [self.layout.own_replies(example.context) for example in examples]
                decoding = Unrepeated(decoding, earlier, [p.document.ids for p in prompts], size)
            written = search(decoding, generators)
            texts = [self.tokenizer.decode(ids) for ids in written]
        return [
            DcdialReply(
                text,
                self._evidence(text, prompt.pieces) if tags[row] else (),
                None if gates is None else gates[row].item(),
                prompt.knowledge_cut,
                losses[row],
                self._ranking(text, prompt, examples[row]) if write else None,
            )
            for row, (prompt, text) in enumerate(zip(prompts, texts, strict=True))
        ]

    @torch.no_grad()
    def score(self, context: Context, replies: Sequence[str]) -> Loss:
        """The loss that each reply would have as the reference."""
        _, probability, past = self._read([Example(context)], [self.layout.prompt(context)])
        language = self.decoder.language

        def score(targets: Sequence[Target]) -> Loss:
            rows = torch.zeros(len(targets), dtype=torch.long, device=language.device)
            return self._loss(language.rows(language.fork(past), rows), probability[rows], targets)

        return in_small_batches(score, [self.layout.reply_target(reply) for reply in replies])

    def _read(
        self, examples: Sequence[Example], prompts: Sequence[Prompt]
    ) -> tuple[Tensor | None, Tensor, Past]:
        """The gate's probabilities, each row's probability of the knowledge tag, and the cache."""
        gate_logits, past = self.decoder.read(prompts, self.summarise(examples))
        gates = None if gate_logits is None else self._gate_probabilities(gate_logits, prompts)
        probabilities = self._tag_probabilities(gates, len(prompts))
        needed = [example.context.needs_knowledge for example in examples]
        return gates, torch.maximum(probabilities, probabilities.new_tensor(needed)), past

    def _gate_probabilities(self, logits: Tensor, prompts: Sequence[Prompt]) -> Tensor:
        has_document = logits.new_tensor([bool(prompt.pieces) for prompt in prompts])
        return torch.stack(self.swap("gate", list(logits.softmax(-1)[:, 1]))) * has_document

    def _tag_probabilities(self, gates: Tensor | None, rows: int) -> Tensor:
        mode = self.settings.use_knowledge
        if gates is not None and mode == "auto":
            return gates
        return torch.full((rows,), float(mode != "never"), device=self.decoder.language.device)

    def _score(
        self, examples: Sequence[Example], past: Past, probabilities: Tensor
    ) -> list[Loss | None]:
        if all(example.reference is None for example in examples):
            return [None] * len(examples)
        targets = [self.layout.reply_target(example.reference or "") for example in examples]
        loss = self._loss(past, probabilities, targets)
        return [
            None if example.reference is None else loss.rows(slice(row, row + 1))
            for row, example in enumerate(examples)
        ]

    def _loss(self, past: Past, probabilities: Tensor, targets: Sequence[Target]) -> Loss:
        """Sums over the tag, since the reference's own tag would give part of the answer away."""
        joint = []
        for tag, probability in enumerate([1 - probabilities, probabilities]):
            if probability.any():
                loss = self.decoder.score(past, torch.full_like(probability, tag).long(), targets)
                joint.append(probability.log() - loss.total)
        return Loss(-torch.stack(joint).logsumexp(0), loss.count)

    def _evidence(self, text: str, pieces: Sequence[Piece]) -> tuple[Evidence, ...]:
        """Of the sentences that the decoder read, those closest to what it wrote."""
        return self._closest(text, pieces, self.settings.num_evidence) if text else ()

    def _ranking(self, text: str, prompt: Prompt, example: Example) -> tuple[Piece, ...] | None:
        if example.gold is None:
            return None
        unread = {(piece.text, piece.title): piece for piece in example.context.pool}
        for piece in prompt.pieces:
            del unread[piece.text, piece.title]
        groups = (prompt.pieces, sorted(unread.values()))
        return tuple(e.piece for group in groups for e in self._closest(text, group, len(group)))

    def _closest(self, text: str, pieces: Sequence[Piece], count: int) -> tuple[Evidence, ...]:
        if not pieces:
            return ()
        scores = cosines(self.sentences([p.text for p in pieces]), self.sentences([text])[0])
        best = torch.argsort(scores, descending=True, stable=True)[:count]
        return tuple(Evidence(pieces[index], scores[index].item()) for index in best.tolist())

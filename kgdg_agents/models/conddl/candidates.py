"""One turn's pool as the selector sees it."""

from dataclasses import dataclass

from torch import Tensor

from kgdg_agents.dialogue import Evidence, Piece, Turn

# A reply that only shares a subject with a sentence has not used it up; a close one has.
_USED_ABOVE = (0.0, 0.5, 0.7)
USE_CUES = len(_USED_ABOVE)


@dataclass(frozen=True)
class Candidates:
    """One example's encoded context, and its pool of N pieces in an order of our own."""

    pieces: tuple[Piece, ...]
    sentences: Tensor  # h_k [N, D]
    titles: Tensor  # [distinct titles, D]
    title_of: Tensor  # [N]
    views: Tensor  # h_u [4, D]
    used: Tensor  # [N], the similarity to the closest of the bot's earlier replies
    replies: Tensor  # [the bot's earlier replies, D]
    turns: tuple[Turn, ...]
    topic: str
    is_needed: bool

    @property
    def no_knowledge(self) -> int:
        """The index after the last piece, which stands for using none."""
        return len(self.pieces)

    @property
    def leaves_a_choice(self) -> bool:
        return len(self.pieces) > self.is_needed

    @property
    def use_cues(self) -> Tensor:
        """[N, USE_CUES]: how used each piece is."""
        return (self.used[:, None] - self.used.new_tensor(_USED_ABOVE)).relu()

    def choose(self, logits: Tensor, count: int) -> tuple[Evidence, ...]:
        """The best pieces, or none if no knowledge is likelier than all pieces together."""
        probabilities = logits.detach().softmax(0)
        return (
            ()
            if probabilities[-1] > 0.5 and not self.is_needed
            else self.rank(probabilities, count)
        )

    def rank(self, probabilities: Tensor, count: int) -> tuple[Evidence, ...]:
        best = self.best_places(probabilities, count).tolist()
        return tuple(Evidence(self.pieces[index], probabilities[index].item()) for index in best)

    def best_places(self, logits: Tensor, count: int) -> Tensor:
        return logits[:-1].argsort(descending=True, stable=True)[:count]

    def best_first(self, logits: Tensor) -> tuple[Piece, ...]:
        return tuple(item.piece for item in self.rank(logits.softmax(0), len(self.pieces)))

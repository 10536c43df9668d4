"""Y_T, which either form of the encoder gives the decoder and the next-utterance classifier."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Lines:
    """The turns and the document's sentences as vectors [L, D], and the kind [L] of each."""

    vectors: Tensor
    kinds: Tensor


@dataclass(frozen=True)
class Summary:
    # [N, width]. The decoder reads them through a projection.
    states: Tensor
    # Tokens of the text that the decoder's window cuts. It reads them as its own embeddings.
    recalled: tuple[int, ...] = ()
    lines: Lines | None = None
    # The encoder's log-odds that the reply uses knowledge, which the gate adds to its own.
    gate: Tensor | None = None

    def __len__(self) -> int:
        """Its positions in the decoder's input."""
        return len(self.states) + len(self.recalled)

"""Whether a word is a name, even where its capital letter is missing or says nothing."""

from kgdg_agents.metrics.grounding import content_stems
from kgdg_agents.models.backbones import Tokenizer

_RARE_WORD_TOKENS = 3


def looks_like_name(word: str, tokenizer: Tokenizer) -> bool:
    if not content_stems(word):
        return False
    # A byte-pair vocabulary spells the commoner form with fewer and earlier tokens.
    capital, lower = (tokenizer.encode(" " + form) for form in (word.capitalize(), word.lower()))
    is_unknown = len(lower) >= _RARE_WORD_TOKENS
    return is_unknown or (len(capital), sum(capital)) < (len(lower), sum(lower))

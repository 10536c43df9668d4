"""A fact about the speaker or a relative, and the English for stating it and asking about it."""

from dataclasses import dataclass, field

_THIRD_PERSON = {"have": "has", "go": "goes", "watch": "watches", "teach": "teaches"}
# For "I", for "you", and for a relative.
_AUXILIARIES = {
    "be": ("am", "are", "is"),
    "do": ("do", "do", "does"),
    "have": ("have", "have", "has"),
    "can": ("can",) * 3,
    "did": ("did",) * 3,
}
_CONTRACTIONS = {
    "I am ": "I'm ",
    "I have never": "I've never",
    "do not": "don't",
    "does not": "doesn't",
    "is not": "isn't",
    "cannot": "can't",
}


@dataclass(frozen=True)
class Pattern:
    # One of `_AUXILIARIES`, or: `its` for "My name is", `lack` for "I have no", `hate`.
    auxiliary: str
    # The verb and what follows it. `grow|grew` gives a past tense.
    says: str
    fillers: str
    # Open questions, and remarks that call for the fact if it is denied.
    asks: list[str] = field(default_factory=list)
    offers: list[str] = field(default_factory=list)
    # Whether one filler rules out the others, as an age does.
    is_single: bool = False
    is_deniable: bool = False


@dataclass(frozen=True)
class Fact:
    pattern: Pattern
    filler: str
    # Empty: the speaker.
    relative: str = ""
    pronoun: str = ""
    is_denied: bool = False

    @property
    def holds(self) -> bool:
        """The answer to `polar_question`."""
        return not (self.is_denied or self.pattern.auxiliary in ("lack", "hate"))

    def statement(self, by_pronoun: bool = False, is_firm: bool = False) -> str:
        """With no capital, unless it opens with "I", and no full stop. A firm one says "never"."""
        kind, said = self.pattern.auxiliary, self._said
        who = (self.pronoun if by_pronoun else f"my {self.relative}") if self.relative else "I"
        auxiliary = self._auxiliary(2 if self.relative else 0)
        verb, _, rest = said.partition(" ")
        if kind == "its":
            return f"my {self.relative}'s {said}" if self.relative else f"my {said}"
        if kind == "did":
            return f"{who} {verb.partition('|')[2]} {rest}"
        if kind == "hate":
            return f"{who} {self._conjugated('hate')} {rest}"
        if kind == "lack" and is_firm:
            return f"{who} {self._conjugated('have')} no {self.filler}"
        if self.holds:
            head = self._conjugated(verb) if kind == "do" else f"{auxiliary} {verb}"
            return f"{who} {head} {rest}".strip()
        if kind == "do" and verb not in ("have", "own", "like") and is_firm:
            return f"{who} never {self._conjugated(verb)} {rest}".strip()
        denial = {"can": "cannot", "have": f"{auxiliary} never"}.get(kind, f"{auxiliary} not")
        return f"{who} {denial} {said}"

    def polar_question(self) -> str:
        if self.pattern.auxiliary == "its":
            return self.open_question("Is {your} " + self._said.replace(" is ", " ", 1) + "?")
        verb, _, rest = self._said.partition(" ")
        auxiliary = self._auxiliary(2 if self.relative else 1)
        asked = f"{auxiliary} {{you}} {verb.partition('|')[0]} {rest}"
        return capitalised(self.open_question(asked.strip() + "?"))

    def open_question(self, template: str) -> str:
        person = 2 if self.relative else 1
        do, are, have = (_AUXILIARIES[kind][person] for kind in ("do", "be", "have"))
        you = f"your {self.relative}" if self.relative else "you"
        your = f"{you}'s" if self.relative else "your"
        return template.format(do=do, Do=do.title(), are=are, have=have, you=you, your=your)

    @property
    def _said(self) -> str:
        return self.pattern.says.format(self.filler)

    def _auxiliary(self, person: int) -> str:
        return _AUXILIARIES.get(self.pattern.auxiliary, _AUXILIARIES["do"])[person]

    def _conjugated(self, verb: str) -> str:
        return _THIRD_PERSON.get(verb, f"{verb}s") if self.relative else verb


def capitalised(text: str) -> str:
    return text[0].upper() + text[1:]


def contracted(text: str) -> str:
    for whole, short in _CONTRACTIONS.items():
        text = text.replace(whole, short)
    return text

"""What every reader of dialogues returns, and the choice of a share of them."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from kgdg_agents.dialogue import Piece
from kgdg_agents.files.text import tidy

FOLDS = ("train", "valid", "test")
# Changing this would move test dialogues into training.
_BY_LAST_DIGIT = (*["train"] * 8, "valid", "test")


@dataclass(frozen=True, slots=True)
class Utterance:
    text: str
    by_bot: bool
    pool: tuple[Piece, ...]
    # None: the corpus does not say. Empty: it says that the reply used no knowledge.
    gold: tuple[Piece, ...] | None = None
    gold_passage: str = ""
    candidates: Sequence[str] = ()
    # Whether the knowledge answers what the partner asked. None: the corpus does not say.
    answerable: bool | None = None
    # Other people's replies to the same turn, which score as well as `text`.
    other_references: tuple[str, ...] = ()
    # A turn of the bot that is history alone, and is neither learned nor scored.
    is_history: bool = False
    # The corpus has no reply here, and `text` only fills the label that ParlAI needs.
    is_placeholder: bool = False
    # A smaller test set that has this reply too, which a report scores apart.
    subset: str = ""


@dataclass(frozen=True, slots=True)
class Episode:
    """A dialogue, seen from the side of the speaker who is the bot."""

    dialogue_id: str
    turns: Sequence[Utterance]
    topic: str = ""
    # The bot's turns before this one are history, and are not asked for.
    first_reply: int = 0
    # Joins every turn's pool. It may be large, so it is held once.
    common_pool: tuple[Piece, ...] = ()

    def replies(self) -> list[int]:
        turns = islice(enumerate(self.turns), self.first_reply, None)
        return [index for index, turn in turns if turn.by_bot and not turn.is_history]

    def prompt(self, reply: int) -> str:
        """The turn that the reply of that index answers."""
        return self.turns[reply - 1].text if reply else ""


def history(texts: Sequence[str], pool: tuple[Piece, ...]) -> list[Utterance]:
    """Turns that alternate and end with the partner's, of which none is asked for."""
    by_bot = [(len(texts) - index) % 2 == 0 for index in range(len(texts))]
    spoken = zip(texts, by_bot, strict=True)
    return [Utterance(tidy(text), is_bot, pool, is_history=is_bot) for text, is_bot in spoken]


def digest(text: str) -> str:
    """Unlike `hash` and `random`, the same in every process and every version of Python."""
    return hashlib.sha256(text.encode()).hexdigest()


def fingerprint(episodes: Iterable[Episode]) -> str:
    """A hash of all that a model reads or is scored on."""
    whole, pools = hashlib.sha256(), dict[int, str]()

    def of_pool(pool: tuple[Piece, ...] | None) -> str:
        if id(pool) not in pools:  # Many turns share one.
            pools[id(pool)] = digest(repr(pool and [(p.title, p.text) for p in pool]))
        return pools[id(pool)]

    for episode in episodes:
        turns = [
            (t.text, t.by_bot, of_pool(t.pool), of_pool(t.gold), t.other_references)
            for t in episode.turns
        ]
        parts = (episode.topic, episode.replies(), of_pool(episode.common_pool), turns)
        whole.update(repr(parts).encode())
    return whole.hexdigest()


def fold_of_each(digests: Iterable[str], folds: Sequence[str] = FOLDS) -> dict[str, str]:
    """A tenth each for valid and test. The first of `folds` takes the share of those left out."""
    members: dict[str, list[str]] = {fold: [] for fold in folds}
    for name in sorted(set(digests)):
        members.get(_BY_LAST_DIGIT[int(name, 16) % 10], members[folds[0]]).append(name)
    # A small file may leave a fold empty. It takes from the largest, or else from a later one.
    for index, fold in enumerate(folds):
        donors = [m for i, m in enumerate(members.values()) if len(m) > 1 or (m and i > index)]
        if donors and not members[fold]:
            members[fold].append(max(donors, key=len).pop())
    return {name: fold for fold in folds for name in members[fold]}


def linked_groups(links: Iterable[Iterable[str]]) -> dict[str, str]:
    """For each name, the least of all the names that a chain of links joins it to."""
    parents: dict[str, str] = {}

    def root_of(name: str) -> str:
        while (parent := parents.setdefault(name, name)) != name:
            name = parent
        return name

    for names in links:
        roots = set(map(root_of, names))
        parents |= dict.fromkeys(roots, min(roots))
    return {name: root_of(name) for name in parents}


def share_of(episodes: Sequence[Episode], fraction: float, seed: int) -> list[Episode]:
    """Whole dialogues, in their order. With one seed, a smaller share lies within a larger one."""
    count = len({episode.dialogue_id for episode in episodes})
    return some_of(episodes, max(1, round(fraction * count)), seed)


def some_of(episodes: Sequence[Episode], dialogues: int, seed: int = 0) -> list[Episode]:
    ids = sorted({e.dialogue_id for e in episodes}, key=lambda name: digest(f"{seed} {name}"))
    kept = set(ids[:dialogues])
    return [episode for episode in episodes if episode.dialogue_id in kept]

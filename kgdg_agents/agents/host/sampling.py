"""Makes a teacher, ours or ParlAI's, serve the turns that a run chooses, in the run's order."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count, pairwise
from random import Random
from typing import Any, NamedTuple

from parlai.core.message import Message
from parlai.core.teachers import DialogTeacher, FixedDialogTeacher
from parlai.core.worlds import MultiWorld
from parlai.utils.distributed import get_rank, num_workers

from kgdg_agents.agents.host.run_data import teachers_of
from kgdg_agents.agents.messages import EARLIER_MESSAGES


class Draw(NamedTuple):
    episode: int
    # None: the whole episode.
    turn: int | None = None


class Shuffle:
    """Every turn once an epoch. Workers take turns at one order, so a count is its whole state."""

    def __init__(self, lengths: Sequence[int], block_size: int, seed: int) -> None:
        self.turns = _turns(lengths, range(len(lengths)))
        self._block_size, self._seed = block_size, seed
        # The turns that all workers had drawn when this command began.
        self.drawn_before = 0
        self._epoch, self._blocks = -1, list[int]()

    def __len__(self) -> int:
        return len(self.turns)

    def get(self, number: int) -> Draw:
        size = self._block_size
        block = self.drawn_before // size + number // size * num_workers() + get_rank()
        epoch, index = divmod(block, -(-len(self) // size))
        if epoch != self._epoch:
            self._epoch, self._blocks = epoch, list(range(0, len(self), size))
            Random(f"{self._seed} {epoch}").shuffle(self._blocks)
        # A short last block is filled up from the first, so that blocks stay in step with batches.
        return self.turns[(self._blocks[index] + number % size) % len(self)]


class SinglePass:
    """One pass over some episodes, or over a sample of their turns."""

    def __init__(self, lengths: Sequence[int], episodes: Sequence[int]) -> None:
        self.turns = _turns(lengths, episodes)
        self._episodes = self.draws = [Draw(episode) for episode in episodes]
        self._size = len(self.turns)

    def __len__(self) -> int:
        return self._size

    def sample(self, size: int) -> None:
        """The same turns at every call, and in every run. A size under 1 takes all."""
        self.draws, self._size = self._episodes, len(self.turns)
        if 0 < size < len(self.turns):
            shuffled = self.turns.copy()
            Random(0).shuffle(shuffled)
            self.draws, self._size = sorted(shuffled[:size]), size

    def get(self, number: int) -> Draw | None:
        return self.draws[number] if number < len(self.draws) else None


def _turns(lengths: Sequence[int], episodes: Sequence[int]) -> list[Draw]:
    return [Draw(episode, turn) for episode in episodes for turn in range(lengths[episode])]


def has_random_access(teacher: Any) -> bool:
    ways = (FixedDialogTeacher.next_example, DialogTeacher.next_example)
    is_plain = getattr(type(teacher), "next_example", None) in ways
    return is_plain and not getattr(teacher, "stream", False)


def messages_of(teacher: Any, episode: int) -> Iterator[Message]:
    """Before any mutator."""
    for turn in count():
        message = Message(teacher.get(episode, turn))
        yield message
        if message.get("episode_done"):
            return


def serve(teacher: Any, sampler: Shuffle | SinglePass) -> None:
    """Call this before the teacher is cloned for a batch."""
    stock: Any = type(teacher)
    teacher.__class__ = type(stock)(stock.__name__, (_Sampled, stock), {"sampler": sampler})
    teacher.reset()


def find_place(world: Any, turns: int) -> None:
    """Moves a training world on by that many turns of all workers, and interleaves a mix."""
    root = getattr(world, "world", world)
    tasks = root.worlds if isinstance(root, MultiWorld) else [root]
    shuffles = [[t.sampler for t in teachers_of(task) if hasattr(t, "sampler")] for task in tasks]
    if not all(shuffles):
        return
    drawn = [turns / num_workers()]
    if isinstance(root, MultiWorld):
        shares, drawn = [task.num_examples() for task in tasks], [0] * len(tasks)
        if root.opt["multitask_weights"] != [1]:  # Weights count dialogues, as in ParlAI.
            for index, (low, high) in enumerate(pairwise([0, *root.cum_task_weights])):
                shares[index] *= (high - low) / tasks[index].num_episodes()

        def choose_task(mix: Any) -> None:
            weighted = (index for index, share in enumerate(shares) if share)
            mix.world_idx = min(weighted, key=lambda index: (drawn[index] + 0.5) / shares[index])
            drawn[mix.world_idx] += 1

        for _ in range(turns // num_workers()):
            choose_task(root)
        for mix in [root] if root is world else world.worlds:
            mix.parley_init = partial(choose_task, mix)
    for task, own, each_workers in zip(tasks, shuffles, drawn, strict=True):
        for shuffle in own:
            share = len(shuffle) / task.num_examples()
            shuffle.drawn_before = round(each_workers * num_workers() * share)


class _Sampled(FixedDialogTeacher):
    sampler: Shuffle | SinglePass

    def num_examples(self) -> int:
        return len(self.sampler)

    def reset(self) -> None:
        super().reset()
        self._waiting: list[Message] = []

    def next_example(self) -> tuple[Message, bool]:
        while not self._waiting:
            self.index.value += 1  # Clones share it.
            if (draw := self.sampler.get(self.index.value)) is None:
                return Message.padding_example(), True
            self.episode_idx, self.entry_idx = draw.episode, (draw.turn or 0) - 1
            self._waiting = self._messages(draw)
        self.entry_idx += 1
        message = self._waiting.pop(0)
        ends = isinstance(self.sampler, SinglePass) and not self.sampler.get(self.index.value + 1)
        return message, ends and not self._waiting

    def _messages(self, draw: Draw) -> list[Message]:
        messages: list[Message] = []
        for message in messages_of(self, draw.episode):
            messages.append(message)
            if len(messages) - 1 == draw.turn and not self.mutators:
                break
        for mutator in self.mutators:
            messages = list(mutator(messages))
        if draw.turn is None or not messages:
            return messages
        *earlier, asked = messages[: draw.turn + 1]
        # A mutator may have made an episode of each turn.
        start = max((n for n, each in enumerate(earlier, 1) if each["episode_done"]), default=0)
        if earlier[start:] or not asked["episode_done"]:
            asked = Message({**asked, EARLIER_MESSAGES: earlier[start:], "episode_done": True})
        return [asked]

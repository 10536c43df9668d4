"""What all our teachers do alike: flags, subsets, shards and scores."""

from abc import abstractmethod
from argparse import ArgumentTypeError
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, ClassVar

from parlai.core.message import Message
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser, str2bool
from parlai.core.teachers import FixedDialogTeacher
from parlai.utils import distributed
from parlai.utils.data import DatatypeHelper

from kgdg_agents.agents.flags.shared import (
    add_score_seen_flag,
    flag,
    is_train_model,
    note_typed_flags,
    require,
    spelled,
    typed_flags,
)
from kgdg_agents.agents.host.data_record import Exchange
from kgdg_agents.agents.host.run_data import teachers_of_run
from kgdg_agents.agents.host.sampling import Draw
from kgdg_agents.agents.host.saved_flags import flags_beside, grounded_agent
from kgdg_agents.agents.host.scoring import (
    StraightQuotesMetrics,
    add_metric_flags,
    missing_metrics,
    scorer_for,
)
from kgdg_agents.agents.messages import read_message
from kgdg_agents.errors import InputError, as_command_error

from .episodes import Episode, fingerprint, share_of, some_of
from .groups import in_groups
from .messages import message_for
from .one_passage.searching import searcher_for
from .one_passage.turns import PassageTurn, passage_turns

Flags = dict[str, dict[str, Any]]


def fraction(text: str) -> float:
    try:
        return float(Fraction(text))
    except ZeroDivisionError as error:
        raise ValueError(text) from error


_SHARED_FLAGS: Flags = {
    "train_fraction": {
        "type": fraction,
        "default": 1.0,
        "help": "Train on this share of the dialogues, such as 0.25 or 1/8.",
    },
    "train_fraction_seed": {
        "type": int,
        "default": 0,
        "help": "Chooses that share. With one seed, a smaller share lies within a larger one.",
    },
    "eval_dialogues": {
        "type": int,
        "default": 0,
        "help": "Score on this many dialogues, the same ones at any batch size; 0 takes all.",
    },
    "one_passage": {
        "type": "bool",
        "default": False,
        "help": "Give each reply one passage, as a chat's search finds it, and make the reply a "
        "short sentence or a refusal.",
    },
    "knowledge_in_text": {
        "choices": ["none", "pool", "gold"],
        "default": "none",
        "help": "Also put knowledge before the utterance, for agents that read `text` alone.",
    },
}


class GroundedTeacher(FixedDialogTeacher):
    """A corpus gives its name, its own flags as `add_argument` takes them, and `read`."""

    name: ClassVar[str]
    flags: ClassVar[Flags] = {}

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        super().add_cmdline_args(parser, partial_opt)
        note_typed_flags(parser)
        group = parser.add_argument_group(cls.name)
        for name, details in (cls.flags | _SHARED_FLAGS).items():
            group.add_argument(flag(name), **details)
        group.add_argument(
            "--turns-per-group",
            type=int,
            default=1,
            help="Fill training batches with groups of this many turns that have the same "
            "knowledge, which DcDial reads once. Its default is 8.",
        )
        add_score_seen_flag(group)
        add_metric_flags(parser, partial_opt or Opt())
        return parser

    @abstractmethod
    def read(self, fold: str) -> list[Episode]:
        """The episodes of train, valid or test."""

    def __init__(self, opt: Opt, shared: dict[str, Any] | None = None) -> None:
        defaults = {name: spec["default"] for name, spec in (self.flags | _SHARED_FLAGS).items()}
        opt = Opt({"turns_per_group": 1} | defaults | opt)
        # In `-t kgdg:file:kgdg_data=a,kgdg:file:kgdg_data=b`, ParlAI tells reports apart by id.
        usual = defaults | typed_flags(opt)
        inline = [name for name in defaults if opt[name] != usual[name]]
        self.id = self.name + "".join(f":{name}={opt[name]}" for name in inline)
        self.metrics = StraightQuotesMetrics(
            opt.get("metrics", "default"), shared and shared["metrics"]
        )
        super().__init__(opt, shared)
        # For a model's record, from a teacher that splits a file itself.
        self.splits: dict[str, Any] = {}
        if shared:
            self._scorer, self._unsharded, self._episodes, self._size = shared["corpus"]
        else:
            with as_command_error():
                self._parse_flags(inline)
                names = [name for name in defaults if name not in inline]
                self._refuse_to_resume_on_other_data([*names, "turns_per_group"])
                self._scorer = scorer_for(opt)
                self._load()
        self.reset()

    def share(self) -> dict[str, Any]:
        corpus = (self._scorer, self._unsharded, self._episodes, self._size)
        return super().share() | {"corpus": corpus}

    def fingerprint(self) -> str:
        return fingerprint(self._unsharded)

    def exchanges(self) -> list[list[Exchange]]:
        """Of each episode that `get` serves, in its order."""
        return [
            [Exchange.of(each.said[-1], each.answer.text)]
            if isinstance(each, PassageTurn)
            else [Exchange.of(each.prompt(n), each.turns[n].text) for n in each.replies()]
            for each in self._episodes
        ]

    @property
    def block_size(self) -> int:
        """How many turns of `order` a shuffle keeps together."""
        if self.opt["one_passage"]:
            return 1
        return min(self.opt["turns_per_group"], self.opt["batchsize"])

    def order(self) -> list[Draw]:
        return in_groups(self._episodes, self.block_size)

    def _parse_flags(self, inline: list[str]) -> None:
        """The parser never sees flags that are written inside `-t`."""
        for name in inline:
            spec, typed = (self.flags | _SHARED_FLAGS)[name], str(self.opt[name])
            kind = spec.get("type", str)
            parse: Any = {"bool": str2bool, "nonestr": str}.get(kind, kind)
            try:
                self.opt[name] = parse(typed)
            except (ValueError, ArgumentTypeError) as error:
                raise InputError(f"{flag(name)} {typed} is amiss. {spec['help']}") from error
            if choices := spec.get("choices"):
                require(self.opt, name, choices.__contains__, " or ".join(choices))
        require(self.opt, "train_fraction", lambda share: 0 < share <= 1, "above 0, up to 1")
        require(self.opt, "turns_per_group", lambda count: count >= 1, "at least 1")
        require(self.opt, "eval_dialogues", lambda count: count >= 0, "0 for all, or a count")

    def _refuse_to_resume_on_other_data(self, names: list[str]) -> None:
        """Our agents choose a default model file, and resume whatever run is in it."""
        opt = self.opt
        if not (self.training and is_train_model(opt) and grounded_agent(opt["model"])):
            return
        for suffix in (".checkpoint", ""):
            before = flags_beside(f"{opt['model_file']}{suffix}")
            for name in names:
                if before.get(name, opt[name]) != opt[name]:
                    raise InputError(
                        f"{spelled(name, opt[name])} conflicts with the run in "
                        f"{opt['model_file']}, which used {spelled(name, before[name])}. "
                        "Give another -mf."
                    )

    def _source(self) -> tuple[Any, ...]:
        flags = [self.opt[name] for name in self.flags | _SHARED_FLAGS]
        fold = DatatypeHelper.fold(self.datatype)
        return type(self).read, self.name, fold, self.opt["datapath"], flags

    def _chosen_episodes(self, fold: str) -> list[Episode]:
        for other in teachers_of_run():
            if isinstance(other, GroundedTeacher) and other._source() == self._source():
                self.splits = other.splits
                return other._unsharded
        episodes = [episode for episode in self.read(fold) if episode.replies()]
        if fold == "train":
            return share_of(episodes, self.opt["train_fraction"], self.opt["train_fraction_seed"])
        count = self.opt["eval_dialogues"]
        return some_of(episodes, count) if count else episodes

    def _load(self) -> None:
        fold = DatatypeHelper.fold(self.datatype)
        self._unsharded = episodes = self._chosen_episodes(fold)
        drawn: Sequence[Any] = episodes
        if self.opt["one_passage"] and not (drawn := passage_turns(episodes)):
            raise InputError(
                f"No {fold} reply of {self.name} answers its partner from one passage of the "
                "knowledge. Leave out --one-passage."
            )
        # Workers that draw at random need no shards. The others would all read the same turns.
        shard = drawn[distributed.get_rank() :: distributed.num_workers()]
        if self.opt.get("is_unsharded"):  # For DcDial's false replies.
            shard = drawn
        self._episodes = drawn if self.random or (self.training and not shard) else shard
        # ParlAI adds up the workers' epochs, so each must count against the whole.
        counted = drawn if self.training else shard
        self._size = sum(len(e.replies()) if isinstance(e, Episode) else 1 for e in counted)

    def num_episodes(self) -> int:
        return len(self._episodes)

    def num_examples(self) -> int:
        return self._size

    def get(self, episode_idx: int, entry_idx: int = 0) -> Message:
        episode = self._episodes[episode_idx]
        if isinstance(episode, PassageTurn):
            with as_command_error():
                episode = episode.episode(searcher_for(self.opt))
        return message_for(episode, entry_idx, self.opt["knowledge_in_text"])

    def observe(self, observation: Message) -> Message:
        self.metrics.has_placeholder = "placeholder_label" in (self.last_act or ())
        return super().observe(observation)

    def custom_evaluation(
        self, teacher_action: Message, labels: tuple[str, ...] | None, model_response: Message
    ) -> None:
        if self.training:
            return
        with as_command_error():
            pool = read_message(teacher_action, opens_episode=False).pool or ()
            scores = missing_metrics(self._scorer, teacher_action, pool, model_response)
        for key, metric in scores.items():
            self.metrics.add(key, metric)

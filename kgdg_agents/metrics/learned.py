"""The metrics that run a pretrained model. They are slow, so each must be asked for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kgdg_agents.metrics.neural import BertScore, Entailment

KEYS = ("supported", "bertscore")
FLAGS: dict[str, dict[str, Any]] = {
    "supported_model": {"help": "The entailment model behind `supported`, or its folder."},
    "bertscore_model": {"help": "The encoder behind `bertscore`, or its folder."},
    "bertscore_layer": {"type": int, "help": "Its layer, by default the usual one."},
}


@dataclass(frozen=True)
class Learned:
    """Each field but `keys` is the flag of the same name. PyTorch is imported only when needed."""

    keys: frozenset[str] = frozenset()
    supported_model: str = "cross-encoder/nli-MiniLM2-L6-H768"
    bertscore_model: str = "FacebookAI/roberta-large"
    bertscore_layer: int | None = None

    @classmethod
    def asked(cls, metrics: Iterable[str], flags: Mapping[str, Any]) -> "Learned":
        given = {f.name: flags[f.name] for f in fields(cls)[1:] if flags.get(f.name) is not None}
        return cls(frozenset(metrics).intersection(KEYS), **given)

    def entailment(self) -> "Entailment":
        from kgdg_agents.metrics.neural import load_entailment

        return load_entailment(self.supported_model)

    def bertscore(self) -> "BertScore":
        from kgdg_agents.metrics.neural import load_bertscore

        return load_bertscore(self.bertscore_model, self.bertscore_layer)

    def load(self) -> None:
        """Fails now, and not after the first replies."""
        if "supported" in self.keys:
            self.entailment()
        if "bertscore" in self.keys:
            self.bertscore()

    def settings(self) -> dict[str, str]:
        settings = {"supported": self.supported_model} if "supported" in self.keys else {}
        if "bertscore" in self.keys:
            settings["bertscore"] = self.bertscore().settings
        return settings

    def marks_own_work(self, options: Mapping[str, Any]) -> str:
        """A warning about a run of those options, if it needs one."""
        checks = options.get("whole_path") if options.get("strict") is None else options["strict"]
        if checks and "supported" in self.keys and options.get("checker") == self.supported_model:
            return (
                f"{self.supported_model} both checked these replies and judges `supported`, so it "
                "marks its own work. Give --supported-model another model."
            )
        return ""

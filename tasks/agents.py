"""The teachers behind `-t kgdg:NAME`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from parlai.core.message import Message
from parlai.core.metrics import F1Metric
from parlai.core.opt import Opt
from parlai.core.teachers import DialogTeacher
from parlai.utils.data import DatatypeHelper

_SAMPLE = Path(__file__).parent / "sample"


class SampleTeacher(DialogTeacher):
    """A small model-written corpus that comes with the package."""

    def __init__(self, opt: Opt, shared: dict[str, Any] | None = None) -> None:
        opt = opt.copy()
        fold = DatatypeHelper.fold(opt["datatype"])
        opt["datafile"] = str(_SAMPLE / f"{fold}.jsonl")
        # Streaming would cache the file's length inside the installed package.
        opt["datatype"] = opt["datatype"].replace(":stream", ":ordered" if fold == "train" else "")
        self.id = "kgdg:sample"
        super().__init__(opt, shared)

    def setup_data(self, datafile: str) -> Iterator[tuple[Message, bool]]:
        for line in Path(datafile).read_text(encoding="utf-8").splitlines():
            dialogue = json.loads(line)
            turns = dialogue["turns"]
            for index, (said, reply) in enumerate(zip(turns[::2], turns[1::2], strict=True)):
                message = Message(
                    text=said["text"],
                    labels=[reply["text"]],
                    knowledge=dialogue["knowledge"],
                    gold=reply["gold"],
                )
                yield message, index == 0

    def custom_evaluation(
        self, teacher_action: Message, labels: tuple[str, ...] | None, model_response: Message
    ) -> None:
        if model_response.get("text") is not None and teacher_action.get("gold"):
            score = F1Metric.compute(model_response["text"], teacher_action["gold"])
            self.metrics.add("knowledge_f1", score)

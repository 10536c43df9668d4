"""All that knows of older model files. The rest of the code sees only the present format."""

from typing import Any

FORMAT_VERSION = 3

# For each format, the architecture's fields that it lacks, with the values that its models had.
_LACKING: dict[int, dict[str, dict[str, object]]] = {
    1: {
        "conddl": {
            "selector_cues": False,
            "reselection": "vector",
            "plan_input": "embeddings",
            "length_head": False,
        },
        "dcdial": {"encoder_start": "scratch", "learn_marks": False},
    },
    2: {"dcdial": {"input_layout": "paper"}},
}
# The same for flags, where a new model's default differs.
_LACKING_FLAGS: dict[str, dict[str, object]] = {"conddl": {"draft_ratio": 0.5}}


def migrate_contents(contents: dict[str, Any], kind: str, version: int) -> dict[str, Any]:
    if version == FORMAT_VERSION:
        return contents
    architecture = contents["architecture"]
    for older in range(version, FORMAT_VERSION):
        architecture = _LACKING[older].get(kind, {}) | architecture
    # With no `data`, an evaluation reads the training dialogues again, by the model's flags.
    sections: dict[str, Any] = {"revisions": {}, "poolings": {}, "data": None}
    return sections | contents | {"architecture": architecture}


def migrate_flags(flags: dict[str, Any], kind: str) -> dict[str, Any]:
    # Format 1 kept the device that a model was trained on.
    return _LACKING_FLAGS.get(kind, {}) | flags | {"gpu": -1, "no_cuda": False}

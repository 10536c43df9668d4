"""Our reading of a pair, in float32 and int8, against transformers' own."""

import pytest
import torch
import transformers
from tiny import FACTS, QUESTIONS

from kgdg_agents import InputError
from kgdg_agents.chat.cross_encoders import ROLES, CrossEncoders
from kgdg_agents.models.backbones.cross_encoder import CrossEncoder
from kgdg_agents.models.backbones.pretrained import load_backbone

LIMITS = (100, 100)


def theirs(folder, head, first, second):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    network = getattr(transformers, f"AutoModelFor{head}").from_pretrained(folder).eval()
    encoding = tokenizer(first, second, return_tensors="pt", return_offsets_mapping=True)
    with torch.no_grad():
        return network(input_ids=encoding["input_ids"]), encoding


def ours(cross_encoders, name, in_int8):
    backbone = load_backbone(cross_encoders[name], name, ROLES[name])
    return CrossEncoder(backbone, torch.device("cpu"), in_int8)


@pytest.mark.parametrize("name", ["reranker", "checker"])
@pytest.mark.parametrize(("in_int8", "tolerance"), [(False, 1e-5), (True, 0.08)])
def test_a_pairs_logits_are_those_of_transformers(cross_encoders, name, in_int8, tolerance):
    encoder, pairs = ours(cross_encoders, name, in_int8), list(zip(QUESTIONS, FACTS, strict=True))
    expected = torch.cat(
        [theirs(cross_encoders[name], "SequenceClassification", *p)[0][0] for p in pairs]
    )
    found = torch.stack([encoder.classify(*pair, LIMITS) for pair in pairs])
    assert (found - expected).abs().max() < tolerance < expected.std(0).max()


@pytest.mark.parametrize(("in_int8", "tolerance"), [(False, 1e-4), (True, 0.2)])
def test_each_parts_span_is_the_best_pair_of_tokens_in_it(cross_encoders, in_int8, tolerance):
    parts = FACTS[2:]
    out, encoding = theirs(
        cross_encoders["reader"], "QuestionAnswering", QUESTIONS[2], " ".join(parts)
    )
    starts, ends, offsets = out.start_logits[0], out.end_logits[0], encoding["offset_mapping"][0]
    passage = [index for index, text in enumerate(encoding.sequence_ids()) if text == 1]
    spans = ours(cross_encoders, "reader", in_int8).find_spans(QUESTIONS[2], parts, LIMITS)
    for number, span in enumerate(spans):
        inside = [index for index in passage if (offsets[index][1] > len(parts[0])) == number]
        best = max(starts[a] + ends[b] for a in inside for b in inside if 0 <= b - a <= 30)
        assert span.margin == pytest.approx(float(best - starts[0] - ends[0]), abs=tolerance)
        assert span.text in parts[number]


def test_a_model_for_another_job_is_refused(cross_encoders):
    with pytest.raises(InputError, match=r"--reader .* no head"):
        CrossEncoders(**cross_encoders | {"reader": cross_encoders["checker"]}).prepare()
    with pytest.raises(InputError, match="entailment and contradiction"):
        CrossEncoders(**cross_encoders | {"checker": cross_encoders["reranker"]}).prepare()

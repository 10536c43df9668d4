"""The same backbones, run the usual ways. Each is handed the tokens that our agent read."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_NO_LOSS = -100


def _load(backbone: str) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if transformers.AutoConfig.from_pretrained(backbone).is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM.from_pretrained(backbone).to(DEVICE)
    return transformers.AutoModelForCausalLM.from_pretrained(backbone).to(DEVICE)


class Generate:
    """Greedy `generate` in fp32, with its key-value cache."""

    def __init__(self, backbone: str, length: int) -> None:
        self._model, self._length = _load(backbone).eval(), length

    def __call__(self, source: list[int]) -> None:
        ids = torch.tensor([source], device=DEVICE)
        self._model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            min_new_tokens=self._length,
            max_new_tokens=self._length,
            num_beams=1,
            do_sample=False,
            no_repeat_ngram_size=0,
        ).tolist()


def convert(backbone: str, folder: Path) -> None:
    from ctranslate2.converters import TransformersConverter

    transformers.logging.disable_progress_bar()
    TransformersConverter(backbone).convert(str(folder), quantization="int8")


class CTranslate2:
    def __init__(self, backbone: str, length: int, folder: Path) -> None:
        import ctranslate2

        self._tokenizer, self._length = transformers.AutoTokenizer.from_pretrained(backbone), length
        self._translates = transformers.AutoConfig.from_pretrained(backbone).is_encoder_decoder
        engine = ctranslate2.Translator if self._translates else ctranslate2.Generator
        threads = torch.get_num_threads()
        self._engine = engine(str(folder), DEVICE, compute_type="int8", intra_threads=threads)

    def __call__(self, source: list[int]) -> None:
        batch, length = [self._tokenizer.convert_ids_to_tokens(source)], self._length
        if self._translates:
            self._engine.translate_batch(
                batch, beam_size=1, min_decoding_length=length, max_decoding_length=length
            )
        else:
            self._engine.generate_batch(
                batch, min_length=length, max_length=length, include_prompt_in_result=False
            )


class Training:
    """A plain loop: padding to the batch's longest, clipping, and AdamW."""

    def __init__(self, backbone: str, precision: str) -> None:
        self._model, self._precision = _load(backbone).train(), precision
        self._optimizer = torch.optim.AdamW(self._model.parameters(), lr=5e-5)

    def __call__(self, pairs: Sequence[tuple[list[int], list[int]]]) -> None:
        if not self._model.config.is_encoder_decoder:
            pairs = [(read + said, [_NO_LOSS] * len(read) + said) for read, said in pairs]
        inputs, labels = zip(*pairs, strict=True)
        with torch.autocast(DEVICE, torch.bfloat16, enabled=self._precision == "bf16"):
            loss = self._model(
                input_ids=_padded(inputs, 0),
                attention_mask=_padded([[1] * len(row) for row in inputs], 0),
                labels=_padded(labels, _NO_LOSS),
            ).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._model.parameters(), 1.0)
        self._optimizer.step()
        self._optimizer.zero_grad()


def _padded(rows: Sequence[list[int]], value: int) -> torch.Tensor:
    return pad_sequence([torch.tensor(row) for row in rows], True, value).to(DEVICE)

"""The backbone's tokenizer, in the role of ParlAI's dictionary."""

from parlai.core.dict import DictionaryAgent
from parlai.core.opt import Opt

from kgdg_agents.models.backbones.tokenizer import Tokenizer


class BackboneDictionary(DictionaryAgent):
    """`train_model` makes one with no tokenizer, only to ask whether it must count words."""

    def __init__(
        self, opt: Opt, tokenizer: Tokenizer | None = None, special_ids: tuple[int, ...] = (0, 1, 2)
    ) -> None:
        super().__init__(Opt({**opt, "dict_file": None, "dict_tokenizer": "re"}))
        self._backbone_tokenizer = tokenizer
        specials = (self.null_token, self.start_token, self.end_token)
        self.tok2ind = dict(zip(specials, special_ids, strict=True))

    def is_prebuilt(self) -> bool:
        return True

    def txt2vec(self, text: str, vec_type: type = list) -> list[int]:
        assert self._backbone_tokenizer is not None
        return list(self._backbone_tokenizer.encode(text))

    def vec2txt(self, vector: list[int], delimiter: str = " ") -> str:
        assert self._backbone_tokenizer is not None
        return self._backbone_tokenizer.decode([int(token) for token in vector])

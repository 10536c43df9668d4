"""Our models beside plain transformers and CTranslate2: `make bench`."""

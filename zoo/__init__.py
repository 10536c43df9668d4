"""Trained models, as `-mf zoo:kgdg/NAME/model`. ParlAI calls `download` in the package NAME."""

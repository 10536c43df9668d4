"""What a subclass of our agents overrides to add a loss, or a module of its own."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from parlai.core.metrics import AverageMetric
from torch import Tensor, nn

from kgdg_agents.agents.base import GroundedAgent
from kgdg_agents.agents.host.saving import is_resumed
from kgdg_agents.errors import CommandError, InputError
from kgdg_agents.models.losses import ForwardPass, Loss
from kgdg_agents.models.storage.model_file import load_weights, weight_names

# The names of the added weights in a model file start with these.
_MODULES, _CUES = "extra_modules.", "selector.extra_cues."


class ExtensibleAgent(GroundedAgent):
    """Adds the hooks that docs/build-on-it.md describes."""

    def extra_losses(self, forward: Any) -> Mapping[str, tuple[float, Tensor]]:
        """Override this to add losses. It gets the `ForwardPass` of each training batch.

        Return `{name: (weight, value)}`, where a name ends in `_loss`, and a value is one number
        for the batch or one for each example [B]. The objective gains the weight times the mean
        value, and the training log shows the mean value under that name.
        """
        return {}

    def extra_modules(self, width: int) -> Mapping[str, nn.Module]:
        """Override this to add modules, by name. `width` is that of the forward pass's `states`.

        Each becomes `self.model.extra_modules[name]`. It is initialised from --seed, moved with
        the model, trained as the model's other new weights are, saved and loaded. This is called
        once, when `self.opt` is set and `self.model` is not.
        """
        return {}

    def _add_extras(self, width: int, seed: int, start: Path | None, trains: bool) -> None:
        """Ends `prepare`: makes the subclass's modules, and loads them and any cues' weights."""
        model = self.built.model
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            model.extra_modules = nn.ModuleDict(self.extra_modules(width))
        parameters = dict(model.extra_modules.named_parameters(remove_duplicate=False))
        if buffers := sorted(model.extra_modules.state_dict().keys() - parameters.keys()):
            raise InputError(
                f"extra_modules has the buffer {buffers[0]}, and a model file holds only "
                "parameters. Use a module without one, or register it with persistent=False."
            )
        made = {n: p for n, p in model.named_parameters() if n.startswith((_MODULES, _CUES))}
        self.built = replace(self.built, stored=self.built.stored.union(made))
        if start is None:
            return
        # Only training needs the modules. A new run may also add to a model, or leave parts out.
        needed = (_MODULES, _CUES) if trains or made else _CUES
        saved = {name for name in weight_names(start) if name.startswith(needed)}
        is_new_run = trains and not is_resumed(self.opt, start)
        if not is_new_run and (unmatched := sorted(saved ^ made.keys())):
            name, agent = unmatched[0], type(self).__name__
            has, lacks = (start, agent) if name in saved else (agent, start)
            raise InputError(
                f"{has} has the weight {name}, and {lacks} does not. Use the class and flags that "
                f"trained it, or train a new model from it: another -mf, and --init-model {start}."
            )
        load_weights(start, {name: made[name] for name in saved & made.keys()})

    def _total_loss(self, objective: Tensor, forward: ForwardPass) -> Tensor:
        """Adds the extra losses to the model's objective, and logs all of them."""
        losses, size = dict(forward.losses), len(forward.examples)
        with self.in_precision():
            extra = self.extra_losses(forward)
        for name, term in extra.items():
            if name in losses or not name.endswith("_loss"):
                raise CommandError(
                    f"extra_losses gave the name {name!r}. It must end in _loss, and be none of "
                    f"{', '.join(forward.losses)}."
                )
            match term:
                case (int() | float() as weight, Tensor() as value) if value.shape in ((), (size,)):
                    losses[name] = Loss(value.float().expand(size), value.new_ones(size).float())
                    objective = objective + weight * losses[name].mean()
                case _:
                    raise CommandError(
                        f"extra_losses must give {name} as (weight, value): a float, and a "
                        f"tensor of one number or of one for each of the {size} examples."
                    )
        self.record_losses(losses)
        self.record_local_metric("loss", AverageMetric.many([objective.item()] * size))
        return objective

"""Released `.opt` files name this module in their `dict_class`."""

from kgdg_agents.agents.host.dictionary import BackboneDictionary

__all__ = ["BackboneDictionary"]

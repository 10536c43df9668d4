"""ConDDL: select knowledge, plan by diffusion, round, and re-select with a backward model."""

"""ConDDL: select knowledge, plan by diffusion, round, and re-select with a backward model.

To read it beside section 3 of the paper, start at `training.training_step` for a batch, and at
`model.Conddl.reply` for a reply. docs/conddl.md has a table from each equation to its function.
"""

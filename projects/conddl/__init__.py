"""ConDDL's paper."""

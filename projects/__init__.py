"""For each paper: presets for `-o`, its experiments, and its published figures."""

"""Teachers, found as `-t kgdg:NAME`. This folder installs as `kgdg_tasks`."""

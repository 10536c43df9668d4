"""DcDial's paper."""

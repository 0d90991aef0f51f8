"""The ways in which the uet and srd fabrics run, as a fabric and its settings."""

MODES = {
    "nscc": ("uet", {}),
    "rccc": ("uet", {"uet.congestion": "rccc"}),
    "both": ("uet", {"uet.congestion": "both"}),
    "ordered": ("uet", {"uet.delivery": "ordered"}),
    "srd": ("srd", {}),
}

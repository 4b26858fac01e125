"""From what the probe noted of sites and regions to the names that people know them by."""

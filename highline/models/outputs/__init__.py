"""The Gaussian averages of losses with several outputs. docs/networks.md has the notation."""

"""The general path with several outputs. The equations, the stepper and its loops are shared."""

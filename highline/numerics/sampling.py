"""Which samples stand for an average that has no closed form."""

from typing import NamedTuple


class Sampling(NamedTuple):
    fineness: int = 0  # Each step from 0 up has four times as many samples.
    seed: int = 0
    # A worse set serves only to show the error of a good one. It is one step coarser, and so it
    # must also enlarge any bias that the two would otherwise share.
    is_worse: bool = False
    is_averaged: bool = False  # with many other sets, which removes their noise but not their bias

    @property
    def level(self) -> int:
        return self.fineness - self.is_worse

    def count(self, usual: int) -> int:
        return int(usual * 4.0**self.level)


USUAL = Sampling()

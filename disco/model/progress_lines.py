"""Shows that a long fit is under way."""

import sys
from time import monotonic

from disco.model.training.checkpoint import Progress

SECONDS_APART = 5


class ProgressLines:
    """Plain lines on stderr, which suit a terminal, a notebook and a log alike. A short fit prints none."""

    def __init__(self) -> None:
        self.started = self.shown = monotonic()

    def __call__(self, progress: Progress) -> None:
        if (now := monotonic()) >= self.shown + SECONDS_APART:
            self.shown = now
            print(
                f"Fitting: about {progress.fraction:.0%} after {now - self.started:.0f} s, in phase "
                f"{progress.phase}, with validation loss {progress.validation_loss:.4f}",
                file=sys.stderr,
                flush=True,
            )

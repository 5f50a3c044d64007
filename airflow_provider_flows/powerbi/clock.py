"""Time as a push sees it. Quotas span an hour, so tests bring a clock of their own."""

import time


class Clock:
    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

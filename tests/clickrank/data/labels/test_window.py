import numpy as np
import pytest

from clickrank.config.durations import DAY
from clickrank.data.labels.job import newest_plausible


@pytest.mark.parametrize(
    ("days_later", "events", "is_plausible"),
    [
        (6, 5, True),
        (8, 5, False),
        (8, 500, True),
        (360, 500, True),
        (370, 500, False),
        (370, 5_000, True),
    ],
)
def test_a_few_events_long_after_the_rest_have_a_wrong_clock(days_later, events, is_plausible):
    latest = np.append(np.arange(20.0), 19 + days_later) * DAY
    end = newest_plausible(latest, np.append(np.full(20, 1_000), events))
    assert end == latest[-1 if is_plausible else -2]

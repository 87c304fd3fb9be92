"""Guessing what the service's log leaves open: the names in its queries, and its events."""

from collections.abc import Sequence

import pyarrow as pa

from clickrank.config import Columns, Dialect
from clickrank.config.inputs import FORMAT_COLUMNS, TRAFFIC
from clickrank.io.context import ReadContext
from clickrank.io.growing import as_it_stands
from clickrank.io.sources import Source
from clickrank.onboarding.guessing.draft import Draft
from clickrank.onboarding.guessing.roles import guess_grades
from clickrank.onboarding.guessing.sample import SAMPLE_FILES, SAMPLE_ROWS, Sample, sample_of
from clickrank.onboarding.guessing.vocabulary import named_like
from clickrank.traffic.tables import read_traffic
from clickrank.util.errors import ClickrankError
from clickrank.util.names import listing

_IMPLIED = FORMAT_COLUMNS[TRAFFIC]


def guess_traffic(sources: Sequence[Source], dialect: Dialect, draft: Draft) -> Sample:
    """Returns a sample of the answers' rows."""
    heads, fields = dict[tuple[str, str], pa.Table](), set[str]()
    for source in sources[:: -(-len(sources) // SAMPLE_FILES)]:
        context = ReadContext(as_it_stands(source), dialect, SAMPLE_ROWS)
        for subject, table in read_traffic(context, Columns.model_validate(_IMPLIED), {}):
            heads.setdefault((source.name, subject), table)
        fields |= context.ranking_fields
    answers = [table for (_, subject), table in heads.items() if subject == "events"]
    if not answers:
        raise ClickrankError(f"There are no answers in {listing(s.name for s in sources)}.")
    sample = sample_of(answers, dialect)
    free = [name for name in sample.kinds if name in fields and name not in _IMPLIED.values()]
    for role in ("user", "session", "time"):
        if _IMPLIED[role] not in fields and (found := named_like(role, free)):
            draft.columns[role] = found[0]
            free.remove(found[0])
    draft.columns["query"] = [name for name in free if sample.kinds[name] == "category"]
    if events := [
        t.select(["event"]) for (_, subject), t in heads.items() if subject == "reported"
    ]:
        names = sample_of(events, dialect).frame["event"].dropna().astype(str)
        guess_grades(names, draft, has_showings=False)
    else:
        draft.doubts.append("I found no events. Training needs clicks: send them to /events.")
    return sample

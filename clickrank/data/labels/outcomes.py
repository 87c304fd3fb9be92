"""A continuous outcome cut into grades, at edges that only training queries decide."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.data.labels.job import Job
from clickrank.data.splitting import query_subsets
from clickrank.io.artifact import Artifact, write_part
from clickrank.io.fields import GRADE, QUERY
from clickrank.util.groups import run_numbers
from clickrank.util.workers import Workers
from encoders.numeric.target_transform import TargetTransform

_SAMPLE_PARTS = 8


def grade_outcomes(job: Job, workers: Workers) -> None:
    """Rewrites the parts, which hold raw outcomes so far."""
    assert job.split is not None and job.labels.transform is not None
    rows, sample = Artifact(path=job.out), []
    per_part = query_subsets(rows, job.columns, job.split, workers)[0]
    for part, subsets in enumerate(per_part[:_SAMPLE_PARTS]):
        table = rows.read(part, [QUERY, GRADE])
        sample.append(table[GRADE].to_numpy()[subsets[run_numbers(table[QUERY].to_numpy())] == 0])
    transform = TargetTransform(job.labels.transform, job.labels.grades)
    transform.fit(pd.Series(np.concatenate([*sample, [np.nan]])))
    graded = job.out / "_graded"  # apart from the input, so that a lost worker's part can be redone
    list(workers.map(partial(_rewrite, rows, transform, graded), rows.parts))
    for path in graded.iterdir():
        path.replace(job.out / path.name)
    graded.rmdir()


def _rewrite(rows: Artifact, transform: TargetTransform, graded: Path, part: int) -> None:
    table = rows.read(part)
    grades = transform.transform(pd.Series(table[GRADE].to_numpy())).ravel()
    write_part(graded, part, with_grades(table, grades.astype(np.uint8)))


def with_grades(table: pa.Table, grades: np.ndarray) -> pa.Table:
    return table.set_column(table.column_names.index(GRADE), GRADE, pa.array(grades))

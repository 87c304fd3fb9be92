import pytest

from clickrank import ClickrankError
from tests.helpers import graded_rows, labelled, project


def test_the_highest_grade_is_31(tmp_path):
    rows, _ = labelled(project(tmp_path, graded_rows(2).assign(grade=31)))
    assert set(rows["__grade"]) == {31}


@pytest.mark.parametrize("grade", [-1, 0.5, 32])
def test_other_numbers_are_not_grades(tmp_path, grade):
    with pytest.raises(ClickrankError, match=f"{grade} is not a grade"):
        labelled(project(tmp_path, graded_rows(2).assign(grade=grade)))

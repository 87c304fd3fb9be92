from prefect import flow, get_client
from prefect.client.schemas.filters import ArtifactFilter
from prefect.runtime import flow_run

from clickrank.util import progress
from tasks import runs
from tests.helpers import eventually
from tests.runs import listed_run


def attempts(workdir, *outcomes):
    """The name and tags of a run whose every attempt but the last fails."""

    @flow(flow_run_name="shop (new)", retries=len(outcomes) - 1)
    def retried():
        with runs.alive(workdir):
            if outcome := outcomes[flow_run.run_count - 1]:
                runs.show_outcome(outcome)
            assert flow_run.run_count == len(outcomes)

    run = listed_run(retried(return_state=True))
    return run.name, run.tags


def test_a_retried_run_shows_only_its_last_outcome(prefect_url, tmp_path):
    assert attempts(tmp_path, "refused", "refused") == ("shop (new) (refused)", ["refused"])
    assert attempts(tmp_path, "refused", None) == ("shop (new)", [])


def test_a_slow_step_gets_a_progress_artifact_that_ends_full(prefect_url, monkeypatch):
    monkeypatch.setattr(runs, "_ARTIFACT_SECONDS", 0.05)

    def bars(id):
        with get_client(sync_client=True) as client:
            found = client.read_artifacts(
                artifact_filter=ArtifactFilter(flow_run_id={"any_": [id]})
            )
        return [(artifact.type, artifact.data) for artifact in found]

    @flow
    def slow():
        with runs.progress_in_ui("train"), progress.counting("parts", 4) as count:
            count.done = 1
            assert eventually(lambda: bars(flow_run.id), 30) == [("progress", 25)]
        return flow_run.id

    assert bars(slow()) == [("progress", 100)]

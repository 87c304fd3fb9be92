import pytest

from clickrank.model.registry import without_locations


@pytest.mark.parametrize(
    ("entries", "files", "names"),
    [
        (["/srv/a/log.csv"], ["/srv/a/log.csv"], ["log.csv"]),
        (["/srv/a/*.csv"], ["/srv/a/1.csv"], ["1.csv"]),
        (["/srv/a/logs"], ["/srv/a/logs/day=1/0.csv"], ["logs/day=1/0.csv"]),
        (["s3://bucket/a/*/0.csv"], ["s3://bucket/a/day=1/0.csv"], ["day=1/0.csv"]),
        (["https://a:b@example.com/1.csv?key=c/d"],) * 2 + (["1.csv"],),
        (["/a/*.csv", "/b/*.csv"], ["/a/1.csv", "/b/1.csv"], ["1.csv", "1.csv (2)"]),
    ],
)
def test_files_are_named_from_the_config_entry_on(entries, files, names):
    data = {"interactions": entries, "items": [], "users": [], "by_event": {}}
    lineage = {
        "config": {"data": data, "features": []},
        "data": dict.fromkeys(files, "digest"),
        "gate": {"files_at_fault": files[:1]},
    }
    short = without_locations(lineage)
    assert (list(short["data"]), short["gate"]["files_at_fault"]) == (names, names[:1])
    assert without_locations(short) == short


def test_the_files_of_activity_lose_their_folders_too():
    data = {"interactions": [], "items": [], "users": [], "by_event": {}}
    config = {"data": data, "features": [], "activity": {"events": ["/srv/a/pages.csv"]}}
    lineage = {"config": config, "data": {}, "gate": {"files_at_fault": []}}
    assert without_locations(lineage)["config"]["activity"] == {"events": ["pages.csv"]}

"""What `--json` prints has every key that release 2 printed, in the same type and version."""

import pytest

from tests.release.common import assert_matches, exported, file_of, recorded

CASES = recorded("exports")
# These tell of the machine, the input's place or the defaults, or are prose: only their types hold.
VARYING = {"stage_seconds", "versions", "diagnostics", "parameters", "plan", "notes", "facts"}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_an_export_keeps_its_keys_and_their_meaning(case, stored_by_release):
    command, *runs = case["command"].split()
    runs = [stored_by_release / run for run in runs]
    options = case["options"].split()
    if command == "select":  # the defaults of that release, as the changelog tells to give them
        recorded_parameters = case["output"]["parameters"]
        options += ["--normalize", str(recorded_parameters["normalize"])]
    found = exported(command, *runs, file_of(case["data"]), *options)
    if command == "check":  # version 2 makes no fresh selection
        assert found.keys() >= case["output"].keys() - {"fresh"}
        assert (found["version"], found["holds"]) == (2, case["output"]["holds"])
        return
    for key, expected in case["output"].items():
        if key == "explanation":  # its figures are now held out, and the statuses follow them
            assert_matches(found[key], expected, key, values=False)
            expected = {name: expected[name] for name in ("closest_pick", "gain")}
        assert_matches(found[key], expected, key, values=key not in VARYING)

import pytest

import tracker
from tracker.research.simulate import MAX_VISITS, simulate


@pytest.mark.parametrize("visit_count", [0, MAX_VISITS + 1])
def test_visit_count_out_of_range_is_rejected(visit_count, tmp_path):
    output_directory = tmp_path / "series"

    with pytest.raises(tracker.InputError, match=f"visits is {visit_count}; it must be from 1 to"):
        simulate(output_directory, visits=visit_count)

    assert not output_directory.exists()


@pytest.mark.parametrize("output_name", [".", "existing.txt"], ids=["non-empty directory", "file"])
def test_existing_output_is_not_overwritten(output_name, tmp_path):
    existing_path = tmp_path / "existing.txt"
    existing_path.write_text("content")

    with pytest.raises(tracker.InputError, match="is not an empty directory"):
        simulate(tmp_path / output_name)

    assert list(tmp_path.iterdir()) == [existing_path]
    assert existing_path.read_text() == "content"

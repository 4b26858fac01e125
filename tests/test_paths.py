import pytest

import ucxlab


@pytest.mark.parametrize("path", [5, [5, 6], "", "a\0b"])
@pytest.mark.parametrize("name", ["load", "load_results", "read_benchmark", "read_protocols"])
def test_what_is_no_path_is_refused(name, path):
    with pytest.raises(ucxlab.Error, match="is not a path"):
        getattr(ucxlab, name)(path)


def test_recording_to_what_is_no_path():
    with pytest.raises(ucxlab.Error, match="5 is not a path"), ucxlab.record(5):
        pass

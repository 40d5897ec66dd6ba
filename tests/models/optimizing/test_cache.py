import pytest

import tfc
from tfc.models.optimizing.cache import Entry


def test_no_entry_is_written_for_a_checkpoint_that_has_changed(tmp_path):
    (tmp_path / "weights").write_bytes(b"old")
    entry = Entry(str(tmp_path / "cache"))
    entry.add_files([str(tmp_path / "weights")])
    (tmp_path / "weights").write_bytes(b"newer")
    with pytest.warns(tfc.ModelWarning, match="changed while it was read"):
        assert entry.write(None) is None
    assert not (tmp_path / "cache").exists()

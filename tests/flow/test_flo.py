import struct

import numpy as np
import pytest

import kinestack as ks


def test_the_layout_is_middleburys(tmp_path):
    field = np.arange(12.0).reshape(2, 3, 2)
    field[1, 2] = np.nan
    ks.flow.write_flo(tmp_path / "a.flo", field)
    stored = struct.unpack("<f2i12f", (tmp_path / "a.flo").read_bytes())
    assert stored == (202021.25, 3, 2, *range(10), 1e10, 1e10)
    np.testing.assert_array_equal(ks.flow.read_flo(tmp_path / "a.flo"), field)
    with pytest.raises(ks.InputError, match="exists"):
        ks.flow.write_flo(tmp_path / "a.flo", field)


@pytest.mark.parametrize("content", [b"PI", b"not a flow field", b"PIEH" + b"\xff\xff\0\0" * 4])
def test_a_damaged_file_is_refused(tmp_path, content):
    (tmp_path / "a.flo").write_bytes(content)
    with pytest.raises(ks.InputError, match="not a whole"):
        ks.flow.read_flo(tmp_path / "a.flo")

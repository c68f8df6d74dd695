import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from vision_trt.outputs.staged_file import StagedFile


@given(st.lists(st.tuples(st.integers(0, 30), st.binary(min_size=1, max_size=9), st.booleans()), max_size=12))
def test_readers_see_every_write_and_the_disk_only_commits(writes):
    with tempfile.TemporaryDirectory() as folder:
        path, latest, committed = Path(folder, "file"), bytearray(), b""
        with StagedFile(path, keep=False) as file:
            for start, content, is_committed in writes:
                file.seek(start)
                file.write(content)
                latest = latest.ljust(start, b"\0")
                latest[start : start + len(content)] = content
                if is_committed:
                    file.commit()
                    committed = bytes(latest)
                file.seek(0)
                assert file.read(len(latest)) == latest
                assert path.read_bytes().startswith(committed)
        assert path.read_bytes() == committed

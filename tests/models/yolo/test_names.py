import pytest

import vision_trt as vt
from vision_trt.models.yolo.names import read_names

NAMES = ["traffic light", "no", "007", "行人"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "traffic light\nno\n007\n行人"),
        ("a.names", "traffic light \nno\n007\n行人\n\n \n"),
        ("a.yaml", "# data\npath: ../x\nnames:\n  1: no\n  0: traffic light\n  2: 007\n  3: 行人\n"),
        ("a.YML", "nc: 4\nnames: ['traffic light', no, '007', 行人]\n"),
        ("a.json", '{"0": "traffic light", "1": "no", "2": "007", "3": "行人"}'),
    ],
)
def test_files_as_people_save_them_give_the_same_names(tmp_path, name, text, newline, encoding):
    (tmp_path / name).write_text(text, encoding, newline=newline)
    assert read_names(tmp_path / name) == NAMES


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"a\n\nb\n", "no name for class 1"),
        ("a.txt", b"\n", "no names"),
        ("a.txt", "é".encode("utf-16"), "save it as UTF-8"),
        ("a.yaml", b"names: {0: a, 2: b}", "without gaps"),
        ("a.yaml", b"train: [a]", "under `names:`"),
        ("a.yaml", b"names: [a", "not valid YAML"),
    ],
)
def test_an_unclear_file_is_refused_with_its_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(vt.InputError, match=message):
        read_names(tmp_path / name)

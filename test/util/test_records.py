import pytest

from fruit_perception.config import Settings
from fruit_perception.errors import InputError
from fruit_perception.util.format_version import check_format_version
from fruit_perception.util.records import parse_yaml


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a: [010, 045, 089, -007, 0, 0x10, 1_000]", {"a": [10, 45, 89, -7, 0, 16, 1000]}),
        ("a: 1:30", {"a": "1:30"}),
        ("a: '010'", {"a": "010"}),
        ("---\na: 1\n---\n", {"a": 1}),
        ("# only a comment\n", {}),
    ],
)
def test_parse_yaml_reads_values_as_typed(text, expected):
    assert parse_yaml(text, "file") == expected


def test_parse_yaml_refuses_two_documents():
    with pytest.raises(InputError, match="file has 2 YAML documents"):
        parse_yaml("a: 1\n---\na: 2", "file")


@pytest.mark.parametrize("key", ["max_range", "threads"])
def test_record_refuses_boolean_as_number(key):
    with pytest.raises(InputError, match=f"{key}: Input should be a number, not True"):
        Settings.checked(parse_yaml(f"{key}: yes", "file"))


@pytest.mark.parametrize(
    ("version", "message"), [(3, "upgrade"), (0, "invalid"), ("1", "invalid"), (True, "invalid")]
)
def test_check_format_version_refuses(version, message):
    with pytest.raises(InputError, match=message):
        check_format_version(version, 2, "file")

"""The files that colcon, rosdep and pip read agree with one another."""

import ast
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
import yaml

from fruit_perception.bags.typestore import get_ros2_typestore
from fruit_perception.config import Settings
from fruit_perception.version import VERSION

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # a dependency of pytest

SOURCE_DIRECTORY = Path(__file__).parents[2]
LAUNCH_PATH = SOURCE_DIRECTORY / "launch/perception.launch.py"
PROJECT = tomllib.loads((SOURCE_DIRECTORY / "pyproject.toml").read_text())["project"]
PIP_MODULES = {"fruit_perception", "numpy", "pydantic", "pydantic_core", "scipy"}

# RIHS01, of the definitions in geometry2 (Jazzy), vision_msgs 4.1.1 and moveit_msgs' ros2 branch.
UPSTREAM_HASHES = {
    "tf2_msgs/msg/TFMessage": "e369d0f05a23ae52508854b66f6aa0437f3449d652e8cbf22d5abe85d020f087",
    "vision_msgs/msg/Detection2DArray": "214274120007f4a683866481336b70310268cfa107aebe9d594a6acf75bda968",
    "vision_msgs/msg/Detection3DArray": "793f5eab9595ac1c0da07873cc859db42eae51f0ee76056db8562515d830e018",
    "moveit_msgs/msg/CollisionObject": "74b0acd6d56be032bf4f764b2c2633f50588b5fb2bd71e97206c59052747cf7e",
}


@pytest.mark.parametrize("name", UPSTREAM_HASHES)
def test_vendored_message_definition_has_upstream_type_hash(name):
    expected = f"RIHS01_{UPSTREAM_HASHES[name]}"
    assert get_ros2_typestore().hash_rihs01(name) == expected
    for prefix in (f"{sys.prefix}/ros", *os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep)):
        if (description_path := Path(prefix, "share", f"{name}.json")).exists():
            assert json.loads(description_path.read_text())["type_hashes"][0]["hash_string"] == expected


def list_imported_packages(path):
    packages = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            packages.update(alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            packages.add(node.module.partition(".")[0])
    return packages


def load_launch_functions(launch_path):
    """Return the globals of a launch file, without the launch packages."""
    module = ast.parse(launch_path.read_text())
    module.body = [node for node in module.body if not getattr(node, "module", "").startswith("launch")]
    namespace = {"__file__": str(launch_path), "LaunchDescription": object, "LaunchContext": object}
    exec(compile(module, launch_path, "exec"), namespace)
    return namespace


def evaluate_camera_choices(launch_path):
    """Evaluate the `choices` of the launch argument `camera`."""
    (choices,) = (
        keyword.value
        for node in ast.walk(ast.parse(launch_path.read_text()))
        if isinstance(node, ast.Call) and node.args and getattr(node.args[0], "value", None) == "camera"
        for keyword in node.keywords
        if keyword.arg == "choices"
    )
    return eval(ast.unparse(choices), load_launch_functions(launch_path))


def test_check_params_file_names_missing_path(tmp_path):
    context = SimpleNamespace(launch_configurations={"params_file": str(tmp_path / "typo.yaml")})
    with pytest.raises(FileNotFoundError, match=r"typo\.yaml"):
        load_launch_functions(LAUNCH_PATH)["check_params_file"](context)


@pytest.mark.parametrize(
    ("environment", "is_set"),
    [({}, True), ({"FASTRTPS_DEFAULT_PROFILES_FILE": "a.xml"}, False), ({"ROS_LOCALHOST_ONLY": "1"}, False)],
)
def test_get_dds_environment_keeps_user_configuration(monkeypatch, environment, is_set):
    monkeypatch.setattr(os, "environ", environment)
    paths = load_launch_functions(LAUNCH_PATH)["get_dds_environment"]().values()
    assert [Path(path).is_file() for path in paths] == [True, True] * is_set


@pytest.mark.parametrize(("target_frame", "expected"), [("my odom", "my odom"), ("", "camera_optical")])
def test_create_rviz_prefix_selects_fixed_frame(tmp_path, target_frame, expected):
    (tmp_path / "ros2").write_text("#!/bin/sh\necho WARNING; echo camera_optical; echo ---\n")
    (tmp_path / "ros2").chmod(0o755)
    prefix = shlex.split(load_launch_functions(LAUNCH_PATH)["create_rviz_prefix"](target_frame, "/left"))
    environment = {"PATH": f"{tmp_path}:{os.defpath}"}
    output = subprocess.check_output([*prefix, "echo", "-d"], env=environment, text=True)
    assert output == f"-f {expected} -d\n"


def test_robot_requirements_match_dependencies_except_numpy_and_opencv():
    expected = {
        line for line in PROJECT["dependencies"] if not line.startswith(("numpy", "opencv", "coverage"))
    }
    lines = (SOURCE_DIRECTORY / "config/robot-requirements.txt").read_text().splitlines()
    assert {line for line in lines if not line.startswith(("#", "numpy", "coverage"))} == expected
    assert "coverage>=7.6.1" in lines


def test_package_xml_declares_every_imported_ros_package():
    manifest = ElementTree.parse(SOURCE_DIRECTORY / "package.xml").getroot()
    declared = {element.text for element in manifest if element.tag in ("depend", "exec_depend")}
    paths = [*SOURCE_DIRECTORY.glob("fruit_perception/nodes/*.py"), *SOURCE_DIRECTORY.glob("launch/*.py")]
    imported = set().union(*map(list_imported_packages, paths)) - sys.stdlib_module_names - PIP_MODULES
    assert {"vision_msgs", "cv_bridge", "launch_ros"} <= imported <= declared


def test_version_is_the_same_in_every_manifest():
    assert (
        ElementTree.parse(SOURCE_DIRECTORY / "package.xml").findtext("version")
        == PROJECT["version"]
        == VERSION
    )


@pytest.mark.parametrize(
    "path", sorted(SOURCE_DIRECTORY.glob("config/cameras/*.yaml")), ids=lambda path: path.stem
)
def test_preset_is_valid_and_names_distinct_topics(path):
    settings = Settings.checked(yaml.safe_load(path.read_text())["/**"]["ros__parameters"])
    assert len(set(settings.camera.get_node_topics())) == 4 - (path.stem == "gazebo")  # one CameraInfo


def test_perception_launch_offers_every_file_in_preset_directory(tmp_path):
    for name in ("launch", "config"):
        shutil.copytree(SOURCE_DIRECTORY / name, tmp_path / name)
    (tmp_path / "config/cameras/custom_1.0.yaml").touch()
    shipped = {path.stem for path in SOURCE_DIRECTORY.glob("config/cameras/*.yaml")}
    assert set(evaluate_camera_choices(tmp_path / "launch/perception.launch.py")) == {*shipped, "custom_1.0"}


def test_nodes_page_names_every_topic_parameter():
    page = (SOURCE_DIRECTORY / "docs/nodes.md").read_text()
    assert not [name for name in Settings.get_fields() if name.endswith("_topic") and name not in page]

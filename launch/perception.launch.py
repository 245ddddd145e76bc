"""Launches the detector and its lifecycle manager for one camera."""

import os
import shlex
from pathlib import Path

from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, GroupAction, OpaqueFunction, SetEnvironmentVariable
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node, PushRosNamespace, SetParameter
from launch_ros.parameter_descriptions import ParameterValue

PACKAGE = "fruit_perception"
CONFIG_DIRECTORY = Path(__file__).absolute().parents[1] / "config"
PRESET_DIRECTORY = CONFIG_DIRECTORY / "cameras"
DDS_PROFILE_VARIABLES = "FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE"


def list_presets() -> list[str]:
    """Return the names of the camera presets."""
    return sorted(path.stem for path in PRESET_DIRECTORY.glob("*.yaml"))


def get_dds_environment() -> dict[str, str]:
    """Return the variables that select fastdds.xml, unless the user has configured the transports."""
    # The profile's UDP transport uses every interface, so it would undo a restriction to localhost.
    is_local = os.environ.get("ROS_LOCALHOST_ONLY") == "1" or os.environ.get(
        "ROS_AUTOMATIC_DISCOVERY_RANGE"
    ) in ("LOCALHOST", "OFF")
    if is_local or any(name in os.environ for name in (*DDS_PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS")):
        return {}
    return dict.fromkeys(DDS_PROFILE_VARIABLES, str(CONFIG_DIRECTORY / "fastdds.xml"))


def check_params_file(context: LaunchContext) -> None:
    """Fail if `params_file` is missing. launch_ros would only warn, and start with the defaults."""
    if not Path(path := context.launch_configurations["params_file"]).is_file():
        raise FileNotFoundError(f"params_file '{path}' does not exist")


def create_rviz_prefix(target_frame: str, namespace: str) -> str:
    """Return a command prefix that sets RViz's fixed frame: `target_frame`, or that of the first result."""
    topic = f"{namespace.rstrip('/')}/fruits"
    echo = [
        "ros2",
        "topic",
        "echo",
        "--once",
        "--field",
        "header.frame_id",
        topic,
        f"{PACKAGE}/msg/FruitArray",
    ]
    frame = shlex.quote(target_frame) if target_frame else f'"$({shlex.join(echo)} | tail -n 2 | head -n 1)"'
    return shlex.join(["sh", "-c", f'exec "$0" -f {frame} "$@"'])


def create_rviz(context: LaunchContext) -> "list[Node]":
    """Return the RViz node, on the detector's frame and TF topics."""
    values = context.launch_configurations
    return [
        Node(
            package="rviz2",
            executable="rviz2",
            prefix=create_rviz_prefix(values["target_frame"], values.get("ros_namespace", "")),
            arguments=["-d", str(CONFIG_DIRECTORY / "fruit.rviz")],
            remappings=[(name, values["tf_namespace"].rstrip("/") + name) for name in ("/tf", "/tf_static")],
        )
    ]


def generate_launch_description() -> LaunchDescription:
    """Parameters come from the camera's preset, then the arguments, then `params_file`; the last wins."""
    preset_path = [f"{PRESET_DIRECTORY}/", LaunchConfiguration("camera"), ".yaml"]
    arguments = [
        DeclareLaunchArgument(
            "camera", default_value="plain", choices=list_presets(), description="Camera preset."
        ),
        DeclareLaunchArgument("namespace", default_value="", description="One for each robot."),
        DeclareLaunchArgument("crop", default_value="apple", description="A crop's name or file."),
        DeclareLaunchArgument("method", default_value="", description="Empty selects the crop's default."),
        DeclareLaunchArgument("model", default_value="", description="Empty selects the crop's default."),
        DeclareLaunchArgument(
            "target_frame", default_value="", description="World-fixed frame, such as odom."
        ),
        DeclareLaunchArgument("tf_namespace", default_value="", description="Such as /robot, for /robot/tf."),
        DeclareLaunchArgument("params_file", default_value=preset_path, description="Any other parameters."),
        DeclareLaunchArgument("use_sim_time", default_value="false", description="Follow /clock."),
        DeclareLaunchArgument(
            "planning_scene", default_value="false", description="Add fruit to MoveIt's scene."
        ),
        DeclareLaunchArgument("rviz", default_value="false", description="Open RViz."),
    ]
    argument_parameters = {
        name: ParameterValue(LaunchConfiguration(name), value_type=str)
        for name in ("crop", "method", "model", "target_frame", "tf_namespace")
    }
    node_options = {"package": PACKAGE, "output": "screen", "respawn": True}
    nodes = [
        OpaqueFunction(function=check_params_file),
        PushRosNamespace(LaunchConfiguration("namespace")),
        SetParameter("use_sim_time", LaunchConfiguration("use_sim_time")),
        Node(
            executable="fruit_detector",
            parameters=[preset_path, argument_parameters, LaunchConfiguration("params_file")],
            **node_options,
        ),
        Node(executable="lifecycle_manager", **node_options),
        Node(
            executable="planning_scene",
            condition=IfCondition(LaunchConfiguration("planning_scene")),
            **node_options,
        ),
        OpaqueFunction(function=create_rviz, condition=IfCondition(LaunchConfiguration("rviz"))),
    ]
    # Not scoped, so that it reaches the publishers that an including file starts later, such as a bag player.
    environment = [SetEnvironmentVariable(*item) for item in get_dds_environment().items()]
    # The arguments are scoped too, so that a second include does not inherit the first one's.
    return LaunchDescription([*environment, GroupAction([*arguments, *nodes])])

"""Plays a bag into the live nodes. It takes every argument of perception.launch.py."""

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess, IncludeLaunchDescription
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution, ThisLaunchFileDir


def generate_launch_description() -> LaunchDescription:
    """The bag starts once the detector is active, however long its first start takes to compile."""
    arguments = [
        DeclareLaunchArgument("bag", description="The bag directory."),
        DeclareLaunchArgument("rate", default_value="1.0", description="Playback rate."),
        DeclareLaunchArgument("namespace", default_value="", description="One for each camera."),
    ]
    perception = IncludeLaunchDescription(
        PathJoinSubstitution([ThisLaunchFileDir(), "perception.launch.py"]),
        launch_arguments=[("use_sim_time", "true")],
    )
    bag, rate = LaunchConfiguration("bag"), LaunchConfiguration("rate")
    play_bag = ExecuteProcess(
        cmd=["ros2", "bag", "play", bag, "--rate", rate, "--delay", "2", "--clock"], output="screen"
    )
    # Only an active detector offers this service, and the call waits for it.
    service = PathJoinSubstitution(["/", LaunchConfiguration("namespace"), "get_sample"])
    wait_until_active = ExecuteProcess(
        cmd=["ros2", "service", "call", service, "fruit_perception/srv/GetSample"], on_exit=[play_bag]
    )
    return LaunchDescription([*arguments, perception, wait_until_active])

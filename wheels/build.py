"""Builds this package's messages, and the third-party ones that the ROS wheels lack, into the active venv."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).resolve().parents[1]
VENV_DIRECTORY = Path(sys.prefix)
INSTALL_DIRECTORY = VENV_DIRECTORY / "ros"
BUILD_DIRECTORY = VENV_DIRECTORY / "ros-build"
CPP_GENERATORS = (
    "rosidl_generator_cpp",
    "rosidl_typesupport_cpp",
    "rosidl_typesupport_fastrtps_cpp",
    "rosidl_typesupport_introspection_cpp",
)
"""rclpy loads none of their output, which takes over half of the build's time."""

MANIFEST_TEMPLATE = """<package format="3">
  <name>{name}</name>
  <version>0.0.0</version>
  <description>The few types of {name} that fruit_perception uses.</description>
  <maintainer email="fruit_perception@example.invalid">The fruit_perception project</maintainer>
  <license>Apache-2.0</license>
  {depend_tags}
  <member_of_group>rosidl_interface_packages</member_of_group>
  <export><build_type>ament_cmake</build_type></export>
</package>
"""
CMAKE_TEMPLATE = """cmake_minimum_required(VERSION 3.20)
project({name})
foreach(package ament_cmake rosidl_default_generators {dependencies})
  find_package(${{package}} REQUIRED)
endforeach()
rosidl_generate_interfaces({name} {files} DEPENDENCIES {dependencies})
ament_package()
"""


def repair_wheels() -> None:
    """Remove the metadata and paths of their build machine that the ROS wheels contain."""
    # uv treats each of these directories as a package, and uninstalling it deletes the real one's files.
    for directory in Path(sysconfig.get_path("purelib")).glob("*.egg-info"):
        shutil.rmtree(directory)
    for path in VENV_DIRECTORY.glob("share/*/cmake/*pyExport.cmake"):
        text = path.read_text()
        if "/opt/python/" in text:
            path.unlink()  # It is a hard link into uv's cache.
            path.write_text(re.sub(r'"/opt/python/[^"]*"', '""', text))


def stage_project_package() -> Path:
    """Stage this package as symlinks: CMake refuses the headers of a venv inside the source directory."""
    package = BUILD_DIRECTORY / "src/fruit_perception"
    package.mkdir(parents=True, exist_ok=True)
    for name in ("package.xml", "CMakeLists.txt", "msg", "srv", "config", "launch", "fruit_perception"):
        create_symlink(SOURCE_DIRECTORY / name, package)
    return package


def stage_message_package(definitions_directory: Path) -> Path:
    """Stage a directory of .msg files as a ROS package, in the venv, where colcon does not discover it."""
    package = BUILD_DIRECTORY / "src" / definitions_directory.name
    shutil.copytree(definitions_directory, package / "msg", dirs_exist_ok=True)
    files = sorted(definitions_directory.glob("*.msg"))
    dependencies = sorted(
        {dependency for file in files for dependency in re.findall(r"^(\w+)/", file.read_text(), re.M)}
    )
    depend_tags = "".join(f"<depend>{dependency}</depend>" for dependency in dependencies)
    file_list = " ".join(f"msg/{file.name}" for file in files)
    (package / "package.xml").write_text(
        MANIFEST_TEMPLATE.format(name=definitions_directory.name, depend_tags=depend_tags)
    )
    (package / "CMakeLists.txt").write_text(
        CMAKE_TEMPLATE.format(
            name=definitions_directory.name, dependencies=" ".join(dependencies), files=file_list
        )
    )
    return package


def run_colcon_build(packages: list[Path]) -> None:
    """Build `packages` against the wheels only, ignoring any sourced ROS installation."""
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"} | {
        "AMENT_PREFIX_PATH": str(VENV_DIRECTORY),
        "CMAKE_PREFIX_PATH": str(VENV_DIRECTORY),
        "COLCON_PREFIX_PATH": "",
        "PATH": f"{VENV_DIRECTORY / 'bin'}{os.pathsep}{os.environ['PATH']}",
    }
    command = [
        *(VENV_DIRECTORY / "bin/colcon", "--log-base", BUILD_DIRECTORY / "log", "build", "--merge-install"),
        *(
            "--build-base",
            BUILD_DIRECTORY / "build",
            "--install-base",
            INSTALL_DIRECTORY,
            "--paths",
            *packages,
        ),
        *("--cmake-args", "-Wno-dev", "--no-warn-unused-cli", "-DBUILD_TESTING=OFF"),
        f"-DPython3_EXECUTABLE={sys.executable}",
        # The default of ament_execute_extensions' EXCLUDE argument. rosidl has no option for this.
        f"-D_ARG_AMENT_EXECUTE_EXTENSIONS_EXCLUDE={';'.join(CPP_GENERATORS)}",
    ]
    print("Building the messages with colcon. The first time takes a minute or two.", flush=True)
    log_path = BUILD_DIRECTORY / "colcon.log"
    with log_path.open("w") as file:
        build = subprocess.run(command, env=environment, cwd=BUILD_DIRECTORY, stdout=file, stderr=file)
    if build.returncode:
        sys.exit(
            "\n".join([*log_path.read_text().splitlines()[-40:], f"The build failed. Its log is {log_path}"])
        )


def create_symlink(target: Path, directory: Path) -> None:
    """Create a symlink to `target` in `directory`, replacing an existing one."""
    (directory / target.name).unlink(missing_ok=True)
    (directory / target.name).symlink_to(target)


def main() -> None:
    """Build the messages, and link the libraries, executables and modules into the venv."""
    repair_wheels()
    definition_directories = sorted((SOURCE_DIRECTORY / "fruit_perception/messages/fields").glob("*_msgs"))
    run_colcon_build([stage_project_package(), *map(stage_message_package, definition_directories)])
    for library in INSTALL_DIRECTORY.glob("lib/*.so"):
        create_symlink(library, VENV_DIRECTORY / "lib")
    for node in ("fruit_detector", "lifecycle_manager", "planning_scene"):
        create_symlink(INSTALL_DIRECTORY / "lib/fruit_perception" / node, VENV_DIRECTORY / "bin")
    site_packages = Path(sysconfig.get_path("purelib"))
    shutil.copy(SOURCE_DIRECTORY / "wheels/built_messages.py", site_packages)
    (site_packages / "built_messages.pth").write_text("import built_messages\n")


if __name__ == "__main__":
    main()

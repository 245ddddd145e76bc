"""Installs the library and the command line by pip, without ROS. pyproject.toml holds the metadata."""

from setuptools import setup

# colcon also wants build/, for a directory named after the package.
setup(options={"build": {"build_base": "build/pip"}})

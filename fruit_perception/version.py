"""The package's version. A colcon install has no package metadata to read it from."""

VERSION = "0.2.0"

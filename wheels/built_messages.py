"""Makes the messages that colcon built importable in this venv, without sourcing a setup script.

The package is installed editable, so its source directory, which has no `msg`, shadows the one that colcon
installed. This finder is last in `sys.meta_path`, and supplies only what no other finder does.
"""

import sys
from importlib.machinery import ModuleSpec, PathFinder

SITE_PACKAGES = f"{sys.prefix}/ros/lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"


class BuiltMessageFinder:
    """Finds the third-party message packages, and the generated modules of fruit_perception."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, submodule = name.partition(".")
        if package.endswith("_msgs") and not submodule:
            return PathFinder.find_spec(name, [SITE_PACKAGES])
        if package == "fruit_perception" and (
            submodule in ("msg", "srv") or "rosidl_typesupport" in submodule
        ):
            return PathFinder.find_spec(name, [f"{SITE_PACKAGES}/{package}"])
        return None


sys.meta_path.append(BuiltMessageFinder)

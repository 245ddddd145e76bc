cmake_minimum_required(VERSION 3.20)
project(fruit_perception)

find_package(ament_cmake REQUIRED)
find_package(ament_cmake_python REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(builtin_interfaces REQUIRED)
find_package(geometry_msgs REQUIRED)
find_package(sensor_msgs REQUIRED)
find_package(std_msgs REQUIRED)

file(GLOB interfaces RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS msg/*.msg srv/*.srv)
rosidl_generate_interfaces(${PROJECT_NAME} ${interfaces}
  DEPENDENCIES builtin_interfaces geometry_msgs sensor_msgs std_msgs)

# rosidl has installed a Python package of this name, so ament_python_install_package would clash with it
# before Lyrical. The source goes into the same folder, one file at a time, which --symlink-install follows.
ament_get_python_install_dir(python_dir)
set(python_package ${python_dir}/${PROJECT_NAME})
file(GLOB_RECURSE sources FOLLOW_SYMLINKS RELATIVE ${PROJECT_SOURCE_DIR}/${PROJECT_NAME} CONFIGURE_DEPENDS
  ${PROJECT_NAME}/*)
list(FILTER sources EXCLUDE REGEX "__pycache__|^__init__.py$")
foreach(source ${sources})
  get_filename_component(folder ${source} DIRECTORY)
  install(FILES ${PROJECT_NAME}/${source} DESTINATION ${python_package}/${folder})
endforeach()

# Each executable names the interpreter of the build, so a virtual environment need not be active to run it.
function(install_executable name module)
  file(CONFIGURE OUTPUT bin/${name} CONTENT "#!${Python3_EXECUTABLE}\nfrom ${module} import main\n\nmain()\n")
  file(CHMOD ${PROJECT_BINARY_DIR}/bin/${name} PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
  install(PROGRAMS ${PROJECT_BINARY_DIR}/bin/${name} DESTINATION lib/${PROJECT_NAME})
endfunction()

install_executable(fruit_detector fruit_perception.nodes.detector)
install_executable(lifecycle_manager fruit_perception.nodes.manager)
install_executable(planning_scene fruit_perception.nodes.planning_scene)
install_executable(fruit-perception fruit_perception.cli.main)
install(PROGRAMS ${PROJECT_BINARY_DIR}/bin/fruit-perception DESTINATION bin)

install(DIRECTORY config launch DESTINATION share/${PROJECT_NAME} PATTERN __pycache__ EXCLUDE)

ament_export_dependencies(rosidl_default_runtime)
ament_package()

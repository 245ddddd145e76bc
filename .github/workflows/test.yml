name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  wheels:
    name: no ROS installed
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: make test

  humble-libraries:
    name: Python 3.10 with Humble's libraries, no ROS
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.10"
      - run: make test-humble

  # The robot's recipe of docs/install.md. Here the tests of launch_ros, message_filters and cv_bridge run too.
  robot:
    name: ${{ matrix.distro }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    container: ros:${{ matrix.distro }}-ros-base
    strategy:
      fail-fast: false
      matrix:
        distro: [humble, jazzy, kilted, lyrical]
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v6
        with:
          path: src/fruit_perception
      - name: Install
        run: |
          apt-get update
          rosdep update --rosdistro "$ROS_DISTRO"
          rosdep install --from-paths src --ignore-src -y
          python3 -m venv --system-site-packages .venv
          .venv/bin/pip install -r src/fruit_perception/config/robot-requirements.txt "pytest>=8,<9" mcap
      - name: Build
        run: |
          source "/opt/ros/$ROS_DISTRO/setup.bash"
          colcon build --cmake-args -DPython3_EXECUTABLE="$PWD/.venv/bin/python"
      # The installed package is imported first, since the source on pytest's path lacks the built messages.
      - name: Test
        env:
          PYTEST_DISABLE_PLUGIN_AUTOLOAD: "1"
        run: |
          source install/setup.bash
          .venv/bin/python -c 'import fruit_perception, pytest; raise SystemExit(pytest.main(["src/fruit_perception"]))'

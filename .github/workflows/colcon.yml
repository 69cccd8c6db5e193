# This workflow has not been run yet.
name: colcon
on: [push, pull_request]

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {distro: humble, numpy: "numpy<2"}
          - {distro: jazzy, numpy: "numpy<2"}
          - {distro: lyrical, numpy: numpy}
    runs-on: ubuntu-latest
    container:
      image: ros:${{ matrix.distro }}
      options: --shm-size 2g
    env:
      PIP_BREAK_SYSTEM_PACKAGES: 1
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
        with:
          path: src/underwater_depth_restore
      - name: Install
        run: |
          apt-get update && apt-get install -y python3-pip
          rosdep update --rosdistro ${{ matrix.distro }}
          pip install "${{ matrix.numpy }}" isal numba onnxruntime rosbags "pillow>=11" embreex -r src/underwater_depth_restore/requirements-offline.txt
          rosdep install --from-paths src --ignore-src -y --skip-keys python3-numba
      - name: Build and test
        run: |
          source /opt/ros/${{ matrix.distro }}/setup.bash
          colcon build
          colcon test --event-handlers console_direct+ --return-code-on-test-failure

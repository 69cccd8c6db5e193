from glob import glob
from pathlib import Path

from setuptools import find_packages, setup

NAME = "underwater_depth_restore"
ROS_WHEELS = ("rclpy[fastrtps]", "sensor-msgs", "nav-msgs", "diagnostic-msgs")
OFFLINE_REQUIREMENTS = (Path(__file__).resolve().parent / "requirements-offline.txt").read_text().splitlines()
NODES = {
    "depth_node": "depth",
    "restoration_node": "restoration",
    "stream_node": "tools.stream",
    "uwdr_player": "tools.player",
    "uwdr_recorder": "tools.recorder",
    "uwdr_viewer": "tools.viewer",
}

setup(
    name=NAME,
    version="0.3.0",
    description="Metric depth and true colour from one underwater camera.",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=[NAME, f"{NAME}.*"]),
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        *((f"share/{NAME}/{directory}", glob(f"{directory}/*.*")) for directory in ("launch", "config", "models")),
    ],
    install_requires=[
        "isal",
        "numba",
        "numpy",
        "onnxruntime>=1.14",
        "opencv-python-headless",
        "pillow>=11",
        "pyyaml",
        "rosbags>=0.11",
        "tqdm",
    ],
    extras_require={
        "offline": OFFLINE_REQUIREMENTS,
        "map": [*OFFLINE_REQUIREMENTS, "open3d>=0.19", "pycolmap>=4.2; platform_machine != 'aarch64'", "rasterio"],
        "sim": ["embreex"],
        "ros": [f"ros-jazzy-{name}; sys_platform == 'linux' and platform_machine == 'x86_64'" for name in ROS_WHEELS],
        "torch": ["torch>=2.9", "torchvision", "timm", "transformers", "safetensors", "onnx", "onnxscript"],
        "test": ["pytest", "pytest-xdist"],
        "dev": ["import-linter", "mypy", "ruff", "scikit-image", "types-PyYAML", "types-tqdm"],
    },
    entry_points={
        "console_scripts": [
            f"uwdr = {NAME}.cli.main:main",
            *(f"{name} = {NAME}.nodes.{module}:main" for name, module in NODES.items()),
        ]
    },
    zip_safe=False,
)

"""Lists the packages. Everything else is in setup.cfg."""

from setuptools import find_namespace_packages, find_packages, setup

# The configs live at the top of a checkout and travel inside the package in a wheel.
config_folders = [
    f"supermarket.configs.{name}" for name in find_namespace_packages("configs", exclude=["*__pycache__"])
]

setup(
    packages=[*find_packages(include=["supermarket", "supermarket.*"]), "supermarket.configs", *config_folders],
    package_dir={"supermarket": "supermarket", "supermarket.configs": "configs"},
)

"""What pip is asked for on each kind of machine."""

import configparser

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from support import REPOSITORY


def allowed_versions(file, package, **machine):
    lines = (REPOSITORY / "requirements" / file).read_text().splitlines()
    allowed = SpecifierSet()
    for requirement in (Requirement(line) for line in lines if line and not line.startswith("#")):
        if requirement.name == package and (not requirement.marker or requirement.marker.evaluate(machine)):
            allowed &= requirement.specifier
    return allowed


def test_python_3_13_gets_the_edge_install_and_compiles_no_onnx():
    setup = configparser.ConfigParser()
    setup.read(REPOSITORY / "setup.cfg")
    assert "3.13.5" in SpecifierSet(setup["options"]["python_requires"])
    assert "1.17.0" in allowed_versions("runtime.txt", "onnx", python_version="3.12")
    assert "needs.python.3.10.to.3.12" in str(allowed_versions("runtime.txt", "onnx", python_version="3.13"))


@pytest.mark.parametrize(("kernel", "is_jetson"), [("5.15.148-tegra", True), ("6.12.47+rpt-rpi-2712", False)])
def test_only_a_jetson_is_held_to_numpy_1(kernel, is_jetson):
    def allows(package, version):
        return version in allowed_versions("edge.txt", package, platform_release=kernel, python_version="3.10")

    assert allows("numpy", "1.26.4") and allows("opencv-python-headless", "4.11.0.86") and not allows("scipy", "1.8.0")
    assert allows("numpy", "2.2.6") == allows("opencv-python-headless", "4.12.0.88") == (not is_jetson)

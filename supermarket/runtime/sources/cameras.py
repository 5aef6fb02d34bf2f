"""Cameras that are plugged into this machine."""

import os
from pathlib import Path

import cv2

# A driver answers with the nearest size that it has. Every frame is decoded, and a Pi cannot keep up with more.
_WANTED_WIDTH = 1920
_WANTED_HEIGHT = 1080
_DEVICES = Path("/dev")
_DEVICE_FACTS = Path("/sys/class/video4linux")
# The receivers for ribbon-cable cameras of a Pi 4 or older, a Pi 5 and a Jetson. They give raw sensor values.
_CSI_RECEIVERS = ("unicam", "rp1-cfe", "vi-output")


def open_camera(number: int) -> cv2.VideoCapture:
    """Open a camera in the mode nearest to 1920x1080. Left alone, OpenCV asks for 640x480."""
    capture = cv2.VideoCapture(number)
    # USB 2 carries large frames at full rate only as Motion JPEG. A camera that has none keeps its own format.
    capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
    capture.set(cv2.CAP_PROP_FRAME_WIDTH, _WANTED_WIDTH)
    capture.set(cv2.CAP_PROP_FRAME_HEIGHT, _WANTED_HEIGHT)
    return capture


def why_camera_fails(number: int) -> str:
    """What to do about a camera that gives no frame, in whole sentences."""
    device = _DEVICES / f"video{number}"
    name_file = _DEVICE_FACTS / f"video{number}" / "name"
    if name_file.exists() and name_file.read_text(errors="replace").startswith(_CSI_RECEIVERS):
        return (
            "It is a CSI camera, which only its maker's software can read. Serve it as an RTSP stream, on a "
            "Raspberry Pi with MediaMTX's rpiCamera source, and give that URL. Or use a USB camera."
        )
    if device.exists() and not os.access(device, os.R_OK | os.W_OK):
        return f"This user may not open {device}. Add the user to the group 'video'."
    return "Check that it is plugged in, and that no other program uses it."

"""Both Blackfly generations as far as a driver can tell, with the faults that owners report.

Time is counted, never waited for. Only the pause that a trigger needs is by the PC's clock.
"""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

WIDTH, HEIGHT = 64, 48
AUTOMATIC = ("Off", "Once", "Continuous")
BAYER = ("BayerGR8", "BayerRG8", "BayerGB8", "BayerBG8")


@dataclass
class Feature:
    value: object
    allowed: tuple | Callable = ()
    """An enumeration's entries, or a number's bounds."""
    writable: Callable = lambda: True
    available: Callable = lambda: True
    selector: str | None = None
    """With one, `value` maps each of its entries to a value."""


@dataclass(frozen=True)
class Picture:
    pixels: np.ndarray
    pixel_format: str
    frame_id: int
    timestamp: int
    complete: bool = True


class Blackfly:
    """It starts as a viewer might have left it: automatic, processed, cropped, delayed, Mono8."""

    def __init__(self, generation, serial="EMULATED-17", address="192.0.2.17", colour=True):
        self.generation, self.serial, self.address, self.colour = (
            generation,
            serial,
            address,
            colour,
        )
        self.model = {"original": "Blackfly BFLY-PGE-05S2C", "s": "Blackfly S BFS-PGE-04S2C"}[
            generation
        ]
        self.light = lambda: 1.0
        self.plugged = True
        self.streaming = False
        self.in_use = False
        self.arrived = deque()

        self.fates = deque()
        """Of the next triggers: ok, missed, incomplete, repeated, late (until the next trigger),
        slow (stamped and sent only once it is waited for), or very slow (waited for twice)."""
        self.ignored = set()
        self.free_runs = False
        self.one_behind = False
        self.exposure_lags = False
        self.stamps_in_ticks = False
        self.sends_format = None
        self.trigger_gap_s = 0.2 if generation == "original" else 0
        """A trigger that comes sooner after a frame is ignored."""

        self._now_ns = 7_000_000_000
        self._frame_id = 65530
        self.ready_at = 0.0
        self._held = self._last = None
        self._exposing = deque()
        self._exposure_us = 1000.0
        self.features = self._shared_features()
        self.features |= (
            self._original_features() if generation == "original" else self._s_features()
        )
        self.commands = {
            "TriggerSoftware": self._trigger,
            "GevTimestampControlLatch"
            if generation == "original"
            else "TimestampLatch": self._latch,
        }

    def __getitem__(self, name):
        feature = self.features[name]
        return feature.value[self[feature.selector]] if feature.selector else feature.value

    def __setitem__(self, name, value):
        feature = self.features[name]
        if name in self.ignored:
            return
        if name == "ExposureTime":
            value = round(value / 11.4) * 11.4
        if name == "ReverseX" and "PixelColorFilter" in self.features:
            self["PixelColorFilter"] = "BayerGR" if value else "BayerRG"
        if feature.selector:
            feature.value[self[feature.selector]] = value
        else:
            feature.value = value

    def next_picture(self, waiting):
        if picture := self._deliver(waiting):
            self.ready_at = time.monotonic() + self.trigger_gap_s
        return picture

    def _deliver(self, waiting):
        self._now_ns += 100_000
        if waiting and self._exposing:
            picture = self._exposing.popleft()
            return picture and replace(picture, timestamp=self._now_ns)
        if waiting and not self.arrived and (self.free_runs or self["TriggerMode"] == "Off"):
            return self.expose()
        return self.arrived.popleft() if self.arrived else None

    def expose(self):
        exposure_us = self._exposure_us if self.exposure_lags else self["ExposureTime"]
        self._exposure_us = self["ExposureTime"]
        if self["ExposureAuto"] != "Off":
            exposure_us = 10_000
        if self.generation == "original" and self["pgrHDRModeEnabled"]:
            exposure_us = (500, 2000, 8000, 32_000)[self._frame_id % 4]
        tile = [[0.8, 0.5], [0.5, 0.2]] if self.colour else [[0.5, 0.5], [0.5, 0.5]]
        light = np.tile(tile, (HEIGHT // 2, WIDTH // 2))[: self["Height"], : self["Width"]]
        light = light * self.light() * exposure_us / 10_000 * 10 ** (self["Gain"] / 20)
        if self["GammaEnabled" if self.generation == "original" else "GammaEnable"]:
            light = light**0.45
        pixels = np.clip(255 * (light + self["BlackLevel"] / 100), 0, 255).astype(np.uint8)
        self._now_ns += round(exposure_us * 1000)
        self._frame_id = self._frame_id % 65535 + 1
        timestamp = self._now_ns // 8 if self.stamps_in_ticks else self._now_ns
        return Picture(pixels, self.sends_format or self["PixelFormat"], self._frame_id, timestamp)

    def _trigger(self):
        if time.monotonic() < self.ready_at:
            return
        armed = self.streaming and (self["TriggerMode"], self["TriggerSource"]) == (
            "On",
            "Software",
        )
        if self._held:
            self.arrived.append(self._held)
            self._held = None
        fate = self.fates.popleft() if self.fates else "ok"
        if fate == "missed" or not armed:
            return
        if self.generation != "original" or self["TriggerDelayEnabled"]:
            self._now_ns += round(self["TriggerDelay"] * 1000)
        picture = self.expose()
        if fate == "late" or self.one_behind:
            self._held = picture
        elif fate.endswith("slow"):
            self._exposing += [picture] if fate == "slow" else [None, picture]
        elif fate == "incomplete":
            self.arrived.append(replace(picture, pixels=picture.pixels * 0, complete=False))
        else:
            self.arrived += [self._last, picture] if fate == "repeated" else [picture]
        self._last = picture

    def _latch(self):
        self._now_ns += 100_000
        if self.generation == "original":
            self["GevTimestampValue"] = self._now_ns // 8
        else:
            self["TimestampLatchValue"] = self._now_ns

    def _stopped(self):
        return not self.streaming

    def _shared_features(self):
        def off(name):
            return lambda: self[name] == "Off"

        features = {
            "OffsetX": Feature(16, lambda: (0, WIDTH - self["Width"])),
            "OffsetY": Feature(8, lambda: (0, HEIGHT - self["Height"])),
            "Width": Feature(32, lambda: (2, WIDTH - self["OffsetX"]), self._stopped),
            "Height": Feature(24, lambda: (2, HEIGHT - self["OffsetY"]), self._stopped),
            "BinningHorizontal": Feature(1, (1, 2), lambda: False),
            "ReverseX": Feature(True, writable=self._stopped),
            "AcquisitionMode": Feature("SingleFrame", ("Continuous", "SingleFrame"), self._stopped),
            "TriggerSelector": Feature("FrameStart", ("AcquisitionStart", "FrameStart")),
            "TriggerMode": Feature(
                {"AcquisitionStart": "On", "FrameStart": "On"},
                ("Off", "On"),
                selector="TriggerSelector",
            ),
            "TriggerSource": Feature("Line0", ("Line0", "Software"), off("TriggerMode")),
            "ExposureAuto": Feature("Continuous", AUTOMATIC),
            "ExposureTime": Feature(9000.0, self._exposure_bounds, off("ExposureAuto")),
            "GainAuto": Feature("Continuous", AUTOMATIC),
            "Gain": Feature(12.0, (0.0, 24.0), off("GainAuto")),
            "BlackLevel": Feature(5.8, (0.0, 12.5)),
            "TestPattern": Feature("Off", ("Off", "Increment")),
            "GevSCPSPacketSize": Feature(9000, (576, 9000), self._stopped),
            "GevSCPD": Feature(400, (0, 100_000)),
        }
        if self.colour:
            features |= {
                "BalanceWhiteAuto": Feature("Continuous", AUTOMATIC),
                "BalanceRatioSelector": Feature("Red", ("Red", "Blue")),
                "BalanceRatio": Feature(
                    {"Red": 1.4, "Blue": 2.1},
                    (0.25, 4.0),
                    available=off("BalanceWhiteAuto"),
                    selector="BalanceRatioSelector",
                ),
            }
        return features

    def _exposure_bounds(self):
        capped = "AcquisitionFrameRateEnable" + "d" * (self.generation == "original")
        return 11.4, 19_900.0 if self[capped] else 3e6

    def _sensor_order(self):
        return "BayerGR" if self["ReverseX"] else "BayerRG"

    def _original_features(self):
        def untriggered():
            return self.features["TriggerMode"].value["FrameStart"] == "Off"

        formats = ("Mono8", "Mono16", *BAYER * self.colour)
        return {
            "PixelFormat": Feature("Mono8", formats, self._stopped),
            "PixelColorFilter": Feature("BayerGR", [name[:-1] for name in BAYER], lambda: False),
            "VideoMode": Feature("Mode1", ("Mode0", "Mode1"), self._stopped),
            "AcquisitionFrameRateAuto": Feature("Continuous", AUTOMATIC, available=untriggered),
            "AcquisitionFrameRateEnabled": Feature(True, available=untriggered),
            "pgrExposureCompensationAuto": Feature("Continuous", AUTOMATIC, lambda: False),
            "OnBoardColorProcessEnabled": Feature(True, writable=self._stopped),
            "pgrHDRModeEnabled": Feature(True),
            "TriggerDelayEnabled": Feature(True),
            "TriggerDelay": Feature(8000.0, (0.0, 10_739.0), lambda: self["TriggerDelayEnabled"]),
            "GammaEnabled": Feature(True),
            "SharpnessEnabled": Feature(True, available=lambda: self["OnBoardColorProcessEnabled"]),
            "GevTimestampValue": Feature(0, writable=lambda: False),
            "GevTimestampTickFrequency": Feature(125_000_000, writable=lambda: False),
        }

    def _s_features(self):
        def formats():
            return ("Mono8", "Mono16", *[f"{self._sensor_order()}8", "RGB8Packed"] * self.colour)

        return {
            "PixelFormat": Feature("Mono8", formats, self._stopped),
            "AcquisitionFrameRateEnable": Feature(True),
            "IspEnable": Feature(True, writable=self._stopped),
            "TriggerDelay": Feature(8000.0, (9.0, 65_520.0)),
            "GammaEnable": Feature(True),
            "SharpeningEnable": Feature(True, available=lambda: self["IspEnable"]),
            "TimestampLatchValue": Feature(0, writable=lambda: False),
        }

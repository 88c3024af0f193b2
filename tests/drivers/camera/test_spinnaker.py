"""The child's side of the PySpin driver, and through it the shared GenICam logic."""

import contextlib
import os
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from drivers.camera.genicam.driver import FrameGrabber
from drivers.camera.interface import PixelFormat
from drivers.camera.spinnaker import PySpinLink, PySpinSettings
from drivers.device import DeviceError

EXPOSURE_US = 10_000


@pytest.fixture(params=["original", "s"])
def camera(request, sdk):
    sdk.cameras.append(sdk.Blackfly(request.param))
    return sdk.cameras[0]


@pytest.fixture(autouse=True)
def quick_collection(monkeypatch):
    """Scanning all of pytest's objects on each close is slow, and the rules are stricter so."""
    monkeypatch.setattr("gc.collect", lambda: 0)


@pytest.fixture(autouse=True)
def sleeps_s(monkeypatch):
    """Sleeping only puts the clock forward."""
    sleeps_s, monotonic = [], time.monotonic
    monkeypatch.setattr(time, "sleep", sleeps_s.append)
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + sum(sleeps_s))
    return sleeps_s


def acquisition_with(options):
    options = {"driver": "pyspin", "address": "192.0.2.17"} | options
    return contextlib.closing(FrameGrabber(PySpinLink, PySpinSettings(**options)))


@contextlib.contextmanager
def opened(**options):
    with acquisition_with(options) as acquisition:
        acquisition.open()
        acquisition.capture(EXPOSURE_US)
        yield acquisition


def refusal(**options):
    """As in the child, the error and the references in its traceback are gone before closing."""
    with acquisition_with(options) as acquisition:
        try:
            acquisition.open()
            acquisition.capture(EXPOSURE_US)
        except DeviceError as error:
            return str(error)
    pytest.fail("the camera was accepted")


def light_seen(acquisition, camera, light):
    camera.light = lambda: light
    frame, setbacks = acquisition.capture(EXPOSURE_US)
    return round(frame.pixels[0, 1] / 127.5, 1), setbacks


def test_frames_are_whole_raw_and_linear_whatever_was_left_in_the_camera(camera):
    with opened() as acquisition:
        frame, setbacks = acquisition.capture(EXPOSURE_US)
    assert frame.pixel_format is PixelFormat.BAYER_RG8
    assert np.array_equal(frame.pixels, np.tile([[203, 127], [127, 50]], (24, 32)))
    assert setbacks == []
    assert camera.features["BalanceRatio"].value == {"Red": 1, "Blue": 1}
    assert camera.features["TriggerMode"].value == {"AcquisitionStart": "Off", "FrameStart": "On"}
    assert not camera[
        "OnBoardColorProcessEnabled" if camera.generation == "original" else "IspEnable"
    ]


def test_the_frame_rate_does_not_cap_the_exposure(camera):
    with opened() as acquisition:
        acquisition.capture(26_000)
    assert camera["ExposureTime"] == pytest.approx(26_000, abs=12)


def test_settings_reach_the_camera(camera):
    extra = {"Width": 32, "TestPattern": False, "ReverseX": "On", "BlackLevel": 2}
    with opened(gain_db=6, white_balance=(1.5, 2), packet_delay_ticks=900, features=extra) as it:
        frame, _ = it.capture(EXPOSURE_US)
    assert (frame.pixel_format, frame.pixels.shape) == (PixelFormat.BAYER_GR8, (48, 32))
    assert [camera[n] for n in ("Gain", "GevSCPD", "GevSCPSPacketSize")] == [6, 900, 1400]
    assert camera.features["BalanceRatio"].value == {"Red": 1.5, "Blue": 2}
    assert camera["BlackLevel"] == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gain_db": 40}, "cannot set Gain to 40. Choose a value from 0 to 24"),
        ({"features": {"Gian": 1}}, "has no feature Gian"),
        ({"features": {"Width": "wide"}}, "cannot set Width to 'wide'"),
        ({"features": {"Width": 31.5}}, "cannot set Width to 31.5"),
        ({"features": {"TestPattern": "Bars"}}, "It offers Off, Increment"),
        ({"features": {"BinningHorizontal": 2}}, "refused BinningHorizontal = 2"),
        ({"serial": "99"}, "has serial number EMULATED-17, not 99"),
        ({"address": "192.0.2.9"}, "not among the cameras found (EMULATED-17 at 192.0.2.17)"),
    ],
)
def test_what_the_camera_cannot_do_is_named(camera, options, message):
    assert message in refusal(**options)


def test_only_the_named_camera_is_touched(sdk):
    sdk.cameras += [sdk.Blackfly("s", "1", "192.0.2.1"), sdk.Blackfly("s", "2", address=None)]
    with opened(address=None, serial=2):
        assert [each.streaming for each in sdk.cameras] == [False, True]


def test_a_camera_held_by_a_viewer_is_named(camera):
    camera.in_use = True
    assert "Close SpinView" in refusal()


def test_a_missing_sdk_says_where_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "PySpin", None)
    monkeypatch.setenv("SPINNAKER_GENTL64_CTI", "")
    with pytest.raises(DeviceError, match=r"teledynevisionsolutions\.com"):
        acquisition_with({})


def test_the_sdk_starts_without_a_log_in_shells_environment(camera, monkeypatch):
    producer = os.environ.pop("SPINNAKER_GENTL64_CTI")
    monkeypatch.setattr("drivers.camera.spinnaker.USUAL_PRODUCER", producer)
    with opened() as acquisition:
        assert light_seen(acquisition, camera, 0.4) == (0.4, [])


def test_a_missing_producer_is_not_blamed_on_the_cable_and_the_settings_can_name_it(camera):
    producer = os.environ["SPINNAKER_GENTL64_CTI"]
    os.environ["SPINNAKER_GENTL64_CTI"] = "/absent.cti"
    message = refusal()
    assert all(words in message for words in ("/absent.cti", "-1012", "camera.gentl_producer"))
    assert "cable" not in message
    with opened(gentl_producer=producer) as acquisition:
        assert light_seen(acquisition, camera, 0.4) == (0.4, [])


def test_no_trigger_is_lost_and_only_the_original_blackfly_waits(camera, sleeps_s):
    with opened(attempts=1) as acquisition:
        for light in (0.2, 0.9, 0.5):
            assert light_seen(acquisition, camera, light) == (light, [])
        assert any(sleeps_s) == (camera.generation == "original")
        time.sleep(0.2)
        before_s = sum(sleeps_s)
        light_seen(acquisition, camera, 0.4)
        assert sum(sleeps_s) == before_s


def test_a_camera_that_needs_a_longer_pause_can_be_given_it(camera):
    camera.trigger_gap_s = 2
    assert "raise `camera.trigger_gap_s`" in refusal(attempts=1)
    time.sleep(2)
    with opened(attempts=1, trigger_gap_s=2) as acquisition:
        assert light_seen(acquisition, camera, 0.4) == (0.4, [])


def test_a_trigger_delay_left_in_the_camera_is_removed(camera):
    with opened():
        if camera.generation == "original":
            assert not camera["TriggerDelayEnabled"]
        else:
            assert camera["TriggerDelay"] == 9


@pytest.mark.parametrize(
    "name",
    [
        *("ExposureAuto", "ExposureTime", "GainAuto", "Gain", "BlackLevel", "BalanceRatio"),
        *("PixelFormat", "Width", "ReverseX", "TriggerSource", "TriggerMode", "GevSCPSPacketSize"),
    ],
)
def test_a_setting_silently_ignored_is_caught(camera, name):
    camera.ignored.add(name)
    assert f"ignored {name} = " in refusal()


def test_an_exposure_ignored_later_is_caught_every_time(camera):
    with opened() as acquisition:
        camera.ignored.add("ExposureTime")
        for _ in range(2):
            with pytest.raises(DeviceError, match="ignored ExposureTime = 5000"):
                acquisition.capture(5000)


def test_an_exposure_applied_a_frame_late_is_waited_for(camera):
    camera.exposure_lags = True
    with opened() as acquisition:
        assert acquisition.capture(EXPOSURE_US / 2)[0].pixels[0, 1] == 63


def test_raw_bayer_is_never_taken_for_grey(camera):
    assert "mosaic would be taken for grey" in refusal(pixel_format="Mono8")
    camera.sends_format = "Mono8"
    assert "was set to BayerRG8 but sent Mono8" in refusal()


def test_a_grey_sensor_gives_grey(sdk):
    sdk.cameras.append(sdk.Blackfly("original", colour=False))
    with opened() as acquisition:
        assert acquisition.capture(EXPOSURE_US)[0].pixel_format is PixelFormat.MONO8
    assert "does not offer BayerRG8" in refusal(pixel_format="BayerRG8")


def test_an_unknown_bayer_order_is_asked_for(sdk):
    sdk.cameras.append(camera := sdk.Blackfly("original"))
    del camera.features["PixelColorFilter"]
    assert "Set `camera.pixel_format` to BayerRG8 or BayerGR8" in refusal()
    with opened(pixel_format="BayerGB8") as acquisition:
        assert acquisition.capture(EXPOSURE_US)[0].pixel_format is PixelFormat.BAYER_GB8


def test_a_waiting_frame_from_before_the_trigger_is_discarded(camera):
    with opened(check_timestamps=False) as acquisition:
        camera.arrived.append(camera.expose())
        assert light_seen(acquisition, camera, 0.4) == (0.4, ["a frame from before the trigger"])


@pytest.mark.parametrize("stamps_in_ticks", [False, True])
def test_a_frame_of_the_previous_pattern_that_follows_the_trigger_is_discarded(
    sdk, stamps_in_ticks
):
    sdk.cameras.append(camera := sdk.Blackfly("original"))
    camera.stamps_in_ticks = stamps_in_ticks
    with opened(attempts=1) as acquisition:
        camera.fates.append("late")
        with pytest.raises(DeviceError, match="no frame"):
            light_seen(acquisition, camera, 1)
        assert light_seen(acquisition, camera, 0.4) == (0.4, ["a frame from before the trigger"])


def test_an_exposure_left_under_way_by_a_retry_is_waited_out(camera):
    """Its timestamp marks its end, and so would follow the next trigger."""
    with opened() as acquisition:
        camera.fates += ["very slow", "slow"]
        assert light_seen(acquisition, camera, 0.9) == (0.9, ["no frame"])
        assert light_seen(acquisition, camera, 0.4)[0] == 0.4


def test_a_camera_that_runs_one_frame_behind_still_gives_the_present_pattern(camera):
    with opened() as acquisition:
        camera.one_behind = True
        lights = [0.2, 0.9, 0.5, 0.1]
        assert [light_seen(acquisition, camera, light)[0] for light in lights] == lights


def test_a_repeated_frame_is_discarded_even_without_timestamps(camera):
    with opened(check_timestamps=False) as acquisition:
        camera.fates.append("repeated")
        assert light_seen(acquisition, camera, 0.4)[0] == 0.4


def test_without_timestamps_a_lost_frame_ends_the_connection(camera):
    with opened(check_timestamps=False) as acquisition:
        camera.fates.append("late")
        for message in ("answered with no frame[.]", "could still arrive"):
            with pytest.raises(DeviceError, match=message):
                acquisition.capture(EXPOSURE_US)


def test_a_free_running_camera_is_refused(camera):
    camera.free_runs = True
    assert "sends frames without being triggered" in refusal()


@pytest.mark.parametrize("check_timestamps", [False, True])
def test_the_first_trigger_may_be_missed(camera, check_timestamps):
    camera.fates.append("missed")
    with opened(check_timestamps=check_timestamps) as acquisition:
        assert light_seen(acquisition, camera, 0.4) == (0.4, [])


def test_an_incomplete_frame_is_retried_a_bounded_number_of_times(camera):
    with opened() as acquisition:
        camera.fates += ["incomplete"] * 2
        assert light_seen(acquisition, camera, 0.4) == (0.4, ["an incomplete frame (status 3)"] * 2)
        camera.fates += ["incomplete"] * 50
        with pytest.raises(DeviceError, match="Packets are being lost"):
            acquisition.capture(EXPOSURE_US)
        assert len(camera.fates) == 47


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    fates=st.lists(
        st.sampled_from(["ok", "missed", "late", "incomplete", "repeated"]), max_size=20
    ),
    check_timestamps=st.booleans(),
)
def test_no_run_of_faults_gives_a_wrong_frame(sdk, fates, check_timestamps):
    sdk.cameras[:] = [camera := sdk.Blackfly("s")]
    with opened(check_timestamps=check_timestamps) as acquisition:
        camera.fates += fates
        for light in [step / 10 for step in range(1, 11)]:
            with contextlib.suppress(DeviceError):
                assert light_seen(acquisition, camera, light)[0] == light


def light_seen_in_halves(acquisition, camera, light):
    camera.light = lambda: light
    assert acquisition.expose(EXPOSURE_US)
    camera.light = lambda: 0
    frame, _ = acquisition.collect()
    return frame and round(frame.pixels[0, 1] / 127.5, 1)


@pytest.mark.parametrize("fate", ["missed", "late", "slow", "incomplete"])
def test_once_the_light_may_change_nothing_later_is_exposed_or_accepted(camera, fate):
    with opened(trigger_delay_s=0) as acquisition:
        assert light_seen_in_halves(acquisition, camera, 0.9) == 0.9
        camera.fates.append(fate)
        assert light_seen_in_halves(acquisition, camera, 0.4) is None
        assert light_seen(acquisition, camera, 0.6)[0] == 0.6


@pytest.mark.parametrize("stamps_the_start", [True, False])
@pytest.mark.parametrize(("late_us", "accepted"), [(500, True), (7000, False)])
def test_an_exposure_that_began_late_is_refused_whichever_end_is_stamped(
    sdk, monkeypatch, stamps_the_start, late_us, accepted
):
    sdk.cameras.append(camera := sdk.Blackfly("s"))
    expose, next_picture, delays_us = camera.expose, camera.next_picture, []

    def pass_time(seconds):
        camera._now_ns += round(seconds * 1e9)

    def expose_in_time():
        triggered_ns, late_ns = camera._now_ns, 1000 * sum(delays_us)
        picture = expose()
        camera._now_ns = triggered_ns
        stamp_ns = triggered_ns if stamps_the_start else picture.timestamp
        return replace(picture, timestamp=stamp_ns + late_ns)

    def arrive_in_time(waiting):
        if picture := next_picture(waiting):
            camera._now_ns = max(camera._now_ns, picture.timestamp)
        return picture

    camera.expose, camera.next_picture = expose_in_time, arrive_in_time
    monkeypatch.setattr("drivers.camera.genicam.driver.time.sleep", pass_time)
    with opened(trigger_delay_s=0.001) as acquisition:
        delays_us.append(late_us)
        assert acquisition.expose(EXPOSURE_US)
        assert (acquisition.collect()[0] is not None) == accepted


def test_with_a_rolling_shutter_the_light_waits_for_the_frame(camera):
    feature = type(camera.features["TriggerSource"])
    camera.features["SensorShutterMode"] = feature("Rolling", ("Global", "Rolling"))
    with opened(trigger_delay_s=0) as acquisition:
        assert not acquisition.expose(EXPOSURE_US)


def test_without_timestamps_the_light_waits_for_the_frame(camera):
    with opened(trigger_delay_s=0, check_timestamps=False) as acquisition:
        assert not acquisition.expose(EXPOSURE_US)
        assert acquisition.collect()[0]


def test_frame_ids_keep_rising_when_the_cameras_counter_wraps(camera):
    with opened() as acquisition:
        ids = [acquisition.capture(EXPOSURE_US)[0].frame_id for _ in range(8)]
    assert ids == sorted(set(ids))


def test_an_unplugged_camera_is_named_released_and_found_again(camera):
    with opened() as acquisition:
        camera.plugged = False
        with pytest.raises(DeviceError, match=r"stopped answering.*Check its cable") as kept:
            acquisition.capture(EXPOSURE_US)
    assert kept.value.__context__, "the camera is released though the SDK's error still exists"
    assert "found (none)" in refusal()
    camera.plugged = True
    with opened() as acquisition:
        assert light_seen(acquisition, camera, 0.4) == (0.4, [])


def test_the_stand_in_objects_to_a_camera_reference_alive_at_shutdown(sdk, camera):
    """Every other test here ends with this audit; this one shows that it can fail."""
    system = sdk.System.GetInstance()
    cameras = system.GetCameras()
    reference = cameras.GetByIndex(0)
    cameras.Clear()
    with pytest.raises(sdk.SpinnakerException, match="-1004"):
        system.ReleaseInstance()
    del reference
    system.ReleaseInstance()
    assert sdk._broken_rules.pop() == "something still holds a reference to the camera"


def test_binning_gives_a_smaller_frame_of_the_same_brightness(camera):
    frames = {}
    for binning in (1, 3):
        with opened(binning=binning) as acquisition:
            frames[binning], _ = acquisition.capture(EXPOSURE_US)
    rows, columns = frames[1].pixels.shape
    assert frames[3].pixel_format is PixelFormat.RGB8
    assert frames[3].pixels.shape == (rows // 3, columns // 3, 3)
    assert frames[3].pixels.mean() == pytest.approx(frames[1].pixels.mean(), rel=0.15)

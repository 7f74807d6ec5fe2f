"""The devices, as `hotloop info` lists them."""

from typing import Any

from hotloop.errors import DeviceError
from hotloop.runtime.gpu.driver import driver_of


def survey() -> tuple[list[dict[str, Any]], dict[str, str]]:
    """Return the devices that can be used, and why the others cannot."""
    devices, missing = [], {}
    for dialect in ("cuda", "opencl"):
        try:
            kind = driver_of(dialect)
            for index in range(len(kind.names())):
                driver = kind(index)
                device, (platform, _, version) = driver.device, driver.identity
                facts = {
                    "device": f"{dialect}:{index}",
                    "name": device.name,
                    "style": device.style,
                    "units": device.units,
                }
                devices.append(
                    facts
                    | {"memory": driver.memory_bytes, "float64": device.has_doubles, "driver": f"{platform} {version}"}
                )
        except (DeviceError, MemoryError) as error:
            missing[dialect] = str(error)
    return devices, missing

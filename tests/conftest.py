import os

from infermeter.telemetry import TELEMETRY_OFF

os.environ.update(TELEMETRY_OFF)

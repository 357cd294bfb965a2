"""Feeds bytes to our decoders. It needs atheris: `python -m tests.fuzz.decoders -max_total_time=60`."""

import sys
import tempfile
from contextlib import suppress
from datetime import UTC
from pathlib import Path

import atheris
import structlog

with atheris.instrument_imports(include=["defrag"]):
    from defrag import settings
    from defrag.daemon.cron import cron_trigger
    from defrag.disruption import marks
    from defrag.errors import InputError
    from defrag.kube.codec import convert, encode
    from defrag.kube.files import read_files
    from defrag.kube.objects import Time
    from defrag.kube.quantities import quantity
    from defrag.kube.unreadable import decode_object
    from defrag.migration.record import KINDS
    from defrag.settings import values
from tests.offline import NOW

FILE = Path(tempfile.mkdtemp(prefix="fuzz-")) / "input"
OF_TEXT = [
    *(quantity, values.duration, values.selector, values.ratio, values.zone, values.address, values.sizes),
    *marks._PARSERS.values(),
    lambda text: encode(convert(text, Time)),
]


def check(data):
    """The first byte chooses the decoder."""
    choice, data = sum(data[:1]), data[1:]
    text = data.decode(errors="replace")
    with suppress(InputError):
        match choice % 5:
            case 0:
                FILE.write_bytes(data)
                read_files([FILE], KINDS, NOW)
            case 1:
                FILE.write_bytes(data)
                settings.load({}, {}, FILE)
            case 2:
                decode_object(data, KINDS[choice // 5 % len(KINDS)])
            case 3:
                cron_trigger(text, UTC)
            case 4:
                for parse in OF_TEXT:
                    with suppress(ValueError):
                        parse(text)


if __name__ == "__main__":
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()

"""Plans saved clusters in which one value is odd: `python -m tests.fuzz.snapshots SECONDS FILE...`."""

import json
import random
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import structlog

from defrag import keys, settings
from defrag.errors import InputError
from defrag.kube.documents import documents
from defrag.kube.files import read_files
from defrag.migration.record import KINDS
from defrag.planning.decide import decide
from defrag.planning.document import document
from defrag.state.context import Context
from defrag.state.demand import find_demands
from tests.offline import NOW

NUMBERS = [0, -1, 2**31 - 1, -(2**31), 2**63 - 1, 10**30]
QUANTITIES = ["0", "1n", "1T", "1Pi", "9E", "17179869184G", "-1", "9" * 5000, "\u00b2"]
TIMES = [f"{year}-12-31T23:59:59-23:00" for year in ("0000", "0001", "1900", "8999", "9999")]
TEXTS = ["", "[" * 5000 + "]" * 5000, '{"a":' * 5000, "9" * 5000, "\u00b2", "-1", "null", "[null]", "(", "9d"]
SHAPES = [None, True, 1.5, [], {}, [{}], "x"]
MARKS = [keys.MOVE, keys.COST, keys.NOTICE, keys.CHECKPOINT, keys.ACCEPTS, keys.ELASTIC]


def places(value):
    inside = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, each in inside:
        yield value, key
        yield from places(each)


def mutate(items, rng):
    kind = rng.choice(sorted({each["kind"] for each in items}))
    item = rng.choice([each for each in items if each["kind"] == kind])
    parent, key = rng.choice(list(places(item)))
    old = parent[key]
    if key == "annotations":
        new = old | {rng.choice(MARKS): rng.choice(TEXTS)}
    elif isinstance(old, int):
        new = rng.choice(NUMBERS)
    elif isinstance(old, str):
        new = rng.choice(TIMES if old[4:5] == "-" and old[:4].isdigit() else TEXTS)
        new = rng.choice(QUANTITIES) if old[:1].isdigit() and len(old) < 9 else new
    else:
        new = rng.choice(SHAPES)
    parent[key] = new
    return f"{kind} {key}={str(new)[:30]}"


def plan(path):
    chosen = settings.load({"time_limit": "1s", "cycle_time_limit": "1s"}, {}, None)
    seen = Context.of(read_files([path], KINDS, NOW), chosen)
    json.dumps(document(list(decide(seen, find_demands(seen.state)))))


def give_up(*_):
    raise TimeoutError


def main(seconds, *files):
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    signal.signal(signal.SIGALRM, give_up)
    rng, folder, found = random.Random(), Path(tempfile.mkdtemp(prefix="fuzz-")), set()
    end, runs = time.monotonic() + float(seconds), 0
    while time.monotonic() < end:
        source = Path(rng.choice(files))
        loaded = [json.loads(bytes(each)) for each in documents(source, source.read_bytes())]
        items = [item for each in loaded for item in each.get("items", [each]) if "kind" in item]
        change, runs = mutate(items, rng), runs + 1
        (path := folder / f"{len(found)}.json").write_text(json.dumps(items))
        signal.alarm(5)
        try:
            plan(path)
        except InputError:
            pass
        except Exception as error:
            frame = [f for f in traceback.extract_tb(error.__traceback__) if "/defrag/" in f.filename][-1]
            if (where := f"{frame.filename}:{frame.lineno} {type(error).__name__}") not in found:
                found.add(where)
                print(path, change, where, str(error)[:80], flush=True)
        signal.alarm(0)
    print(f"{runs} runs, {len(found)} findings")
    sys.exit(bool(found))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Mutated files through every reader, writer and config parser. Anything but a clear refusal is a bug.

python benchmarks/fuzz.py [SECONDS [FOLDER...]]
"""

import json
import random
import re
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import infermeter
from infermeter.formats import NAMES
from infermeter.formats.config import ConfigRequest, plan_config
from infermeter.report.charts import charts_by_chapter

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from foreign import FILES

ODD = [
    None,
    True,
    -1,
    0,
    0.5,
    1e308,
    1e-320,
    10**40,
    "",
    "x",
    "NaN",
    "1,234",
    "\ud800",
    [],
    [[]],
    [None],
    {},
    {"a": {}},
]
WORDS = [
    "",
    "0",
    "-1",
    "1e999",
    "nan",
    "null",
    "[]",
    "{}",
    '"',
    ",",
    ";",
    "|",
    "\n",
    "9" * 5000,
    "# after\n",
    "é",
    "${a}",
    ": ",
]


def in_tree(value, chance):
    if isinstance(value, (dict, list)) and value and chance.random() < 0.88:
        key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if chance.random() < 0.1:
            del value[key]
        else:
            value[key] = in_tree(value[key], chance)
        return value
    return json.loads(json.dumps(chance.choice(ODD)))


def mutated(text, chance):
    if text[:1] in "[{" and chance.random() < 0.7:
        value = json.JSONDecoder().raw_decode(text)[0]
        for _ in range(chance.randint(1, 4)):
            value = in_tree(value, chance)
        return json.dumps(value)
    pieces = re.split(r"([\w.]+)", text)
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(pieces))
        pieces[at : at + chance.choice([1, 1, 1, 0, 9])] = [chance.choice([*WORDS, chance.choice(pieces)])]
    return "".join(pieces)[: chance.choice([None, None, chance.randrange(len(text) + 1)])]


def fuzz(seconds, folders):
    real = (path for folder in folders for path in sorted(Path(folder).rglob("*")) if path.is_file())
    seeds = [(".txt", text) for text in FILES.values()]
    seeds += [(path.suffix, path.read_text()) for path in real if path.stat().st_size < 30_000]
    chance, end, faults, count = random.Random(), time.time() + seconds, {}, 0

    def survives(action, *arguments):
        try:
            return action(*arguments)
        except infermeter.UsageError:
            return None
        except Exception as error:
            frames = [each for each in traceback.extract_tb(error.__traceback__) if "infermeter" in each.filename]
            faults.setdefault(f"{frames[-1].filename}:{frames[-1].lineno}", repr(error)[:150])

    with tempfile.TemporaryDirectory() as folder:
        while time.time() < end:
            (suffix, text), count = chance.choice(seeds), count + 1
            text = text if len(text) < 3000 or text[0] in "[{" else text[:3000]
            (path := Path(folder, f"file{suffix}")).write_bytes(mutated(text, chance).encode(errors="replace"))
            survives(plan_config, ConfigRequest(path))
            if suffix != ".yaml" and (report := survives(infermeter.load, path)):
                for format in chance.sample([name for name in NAMES if name not in ("html", "svg", "png")], 5):
                    survives(report.render, format)
                survives(charts_by_chapter, report)
                survives(lambda each: infermeter.compare(each, each).render(), report)
    return count, faults


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    tried, found = fuzz(float(sys.argv[1]) if sys.argv[1:] else 180, sys.argv[2:])
    print(f"{tried:,} files, {len(found)} faults", *(f"{place}: {error}" for place, error in found.items()), sep="\n")
    sys.exit(bool(found))

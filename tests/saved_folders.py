"""Using a folder that `--save` wrote as its reader does: in a process that cannot import infermeter."""

import pickle
import subprocess
import sys

_SCRIPT = """
import pickle, sys
sys.modules["infermeter"] = None
sys.path.insert(0, sys.argv[1])
calls, answers, results = pickle.load(sys.stdin.buffer), [], sys.stdout.buffer
sys.stdout = sys.stderr
from predict import load
predict = load()
for inputs in calls:
    try:
        answers.append(predict(inputs))
    except (TypeError, ValueError) as error:
        answers.append(str(error))
pickle.dump(answers, results)
"""


def predict(folder, *calls, python=sys.executable):
    """For each list of inputs its rows, or the words with which it was refused."""
    done = subprocess.run([python, "-IB", "-c", _SCRIPT, str(folder)], input=pickle.dumps(calls), capture_output=True)
    assert not done.returncode, done.stderr.decode()[-2000:]
    return pickle.loads(done.stdout)

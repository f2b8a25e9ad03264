# infermeter run --config examples/suite.yaml
time: 1s
model: bench.py:encoder
cases:
  - name: encoder-sizes
    batch: [1, 8]
    set: {layers: [2, 4]}
  - name: encoder-threads
    vs: [threads=1]
  - name: where-the-time-goes
    command: layers
    depth: all

"""Small files in other tools' formats, made up for the tests."""

import json

from infermeter.formats.reading.detection import read


def parsed(text, name="file"):
    return read(text if isinstance(text, bytes) else text.encode(), name)


def target(values, **more):
    latency = {"unit": "s", "values": values, "count": len(values), "mean": sum(values) / len(values)}
    return {"latency": latency, "memory": None, "throughput": None, "energy": None, "efficiency": None, **more}


def optimum(report, **scenario):
    backend = {
        "name": "pytorch",
        "model": "acme/net",
        "device": "cuda",
        "torch_dtype": "float16",
        "_target_": "os.system",
    }
    scenario = {"name": "inference", "input_shapes": {"batch_size": 4, "sequence_length": 32}, **scenario}
    config = {
        "name": "trial",
        "backend": backend,
        "scenario": scenario,
        "environment": {"cpu": " Chip", "gpu": ["Card"]},
    }
    return json.dumps({"config": config, "report": report}, indent=4) + "\n"


def openxla(*entries):
    return json.dumps({"trigger": {"timestamp": "1700000000"}, "benchmarks": list(entries)}, indent=1) + "\n"


def xla_entry(batch, ms):
    definition = {
        "benchmark_id": f"id{batch}",
        "benchmark_name": f"NET_FP32_JAX_64XI32_BATCH{batch}",
        "framework": "ModelFrameworkType.JAX",
        "data_type": "DataType.FP32",
        "batch_size": batch,
        "compiler": "xla",
        "device": "gpu",
    }
    times = {"median_latency_ms": ms, "mean_latency_ms": ms, "stddev_latency_ms": 0.01, "benchmark_iterations": 50}
    return {"definition": definition, "metrics": {"framework_level": {**times, "compile_time_s": 7.5} if ms else {}}}


def operator_log(*micros):
    lines = ["# " + "-" * 40, "# PyTorch/Caffe2 Operator Micro-benchmarks", "# " + "-" * 40, "# Tag : short", ""]
    for size, each in enumerate(micros, 1):
        lines += ["# Benchmarking PyTorch: scale", "# Mode: Eager", f"# Name: scale_M{size}_shape(2,3)_cpu"]
        lines += [f"# Input: M: {size}, shape: (2, 3), device: cpu", f"Forward Execution Time (us) : {each:.3f}", ""]
    return "\n".join(lines) + "\n"


LINEAR = 'linear{"bias":true,"in_features":8,"out_features":4}'
FILES = {
    "optimum-benchmark": optimum(
        {
            "forward": target(
                [0.02, 0.01, 0.015],
                memory={"unit": "MB", "max_ram": 12.5, "max_process_vram": 0.0},
                energy={"unit": "kWh", "total": 1e-6},
            )
        }
    ),
    "optimum-benchmark-csv": (
        "config.name,config.backend.name,config.backend.model,report.forward.latency.unit,report.forward.latency.values,"
        'report.forward.latency.mean\n\'=trial,pytorch,acme/net,s,"[0.25, 0.75]",0.5125\n'
    ).replace("0.5125", "0.5001"),
    "openxla": openxla(xla_entry(1, 2.5), xla_entry(2, 4.0), xla_entry(4, 8.0), xla_entry(8, None)),
    "deeppool": (
        "#config avg(ms) p50 p90 p99\nprep{}[2][3,8,8] 1.250 1.200 1.400 1.300\n"
        f"{LINEAR}[2][8] 0.500 0.500 0.600 0.700\n{LINEAR}[2][8] 0.250 0.250 0.300 0.400\nSUM(avg) 2.000\n"
    ),
    "deeppool-b": f"# by hand\n{LINEAR}[2]8 0.500 0.500 0.500 0.500\nsum: 0.50\n",
    "deeppool-c": f"{LINEAR}[2]8 0.500\nSUM(avg) 0.500\n{LINEAR}[4]8 0.750\nSUM(avg) 0.750\n",
    "deeppool-d": f"{LINEAR}[2]8 0.500 200 300\nSUM(avg) 0.500 17\n",
    "ort-e2e": (
        "Batch Size,Prompt Length,Prompt Processing Latency (ms),Prompt Processing Throughput (tps),"
        "Sampling Latency (ms),"
        "Sampling Throughput (tps),First Token Generated Latency (ms),First Token Generated Throughput (tps),"
        "Average Latency of First 4 Tokens Generated (ms),Average Throughput of First 4 Tokens Generated (tps),"
        "Average Latency of First 8 Tokens Generated (ms),Average Throughput of First 8 Tokens Generated (tps),"
        "Wall-Clock Latency (s),Wall-Clock Throughput (tps)\n"
        "1,16,40.0,400.0,0.5,2000.0,12.5,80.0,10.0,100.0,10.0,100.0,0.125,192.0\n"
        "2,16,80.0,400.0,0.5,4000.0,25.0,80.0,20.0,100.0,20.0,100.0,0.25,192.0\n"
    ),
    "operator-benchmark": operator_log(12.5, 1250.125),
    "operator-benchmark-csv": (
        "Benchmarking Framework,Benchmarking Module Name,Case Name,tag,run_backward,Execution Time\n"
        'PyTorch,scale,"scale_M1_shape(2,3)_cpu",short,False,12.500000\n'
        'PyTorch,scale,"scale_M1_shape(2,3)_cpu_bwd1_BACKWARD",short,True,1234.500000\n'
    ),
    "operator-benchmark-json": json.dumps(
        [
            {
                "test_name": "scale_M1_cpu",
                "input_config": "M: 1, device: cpu",
                "runtime": "Compile",
                "run": "Backward",
                "latency": 3.5,
                "latency unit": "us",
                "peak memory": 2.0,
                "M": "1",
            }
        ],
        indent=4,
    )
    + "\n",
}

LLAMA_HEADER = (
    "| model | size | params | backend | ngl | test | t/s |\n| ----- | ---: | -----: | ------- | --: | ---: | --: |\n"
)


def llama_row(name, rate, size=1):
    return f"| acme {name} Q8_0 | {size:.2f} GiB | {size:.2f} B | CUDA | 99 | pp512 | {rate:.2f} ± 2.00 |\n"


SERVING = """============ Serving Benchmark Result ============
Successful requests:                     10
Benchmark duration (s):                  20.00
Total input tokens:                      1000
Total generated tokens:                  1000
Request throughput (req/s):              0.50
Output token throughput (tok/s):         50.00
Peak output token throughput (tok/s):    90.00
Total Token throughput (tok/s):          100.00
---------------Time to First Token----------------
Mean TTFT (ms):                          120.00
Median TTFT (ms):                        110.00
P99 TTFT (ms):                           190.00
-----Time per Output Token (excl. 1st token)------
Mean TPOT (ms):                          19.00
Median TPOT (ms):                        18.00
P99 TPOT (ms):                           25.00
==================================================
"""

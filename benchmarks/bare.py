"""What one would write without infermeter: import, build roberta-base, time it for 2 s at 1x16."""

import statistics
import time

import torch
from transformers import AutoConfig, AutoModelForSequenceClassification

config = AutoConfig.from_pretrained("FacebookAI/roberta-base")
model = AutoModelForSequenceClassification.from_config(config).eval()
inputs = {"input_ids": torch.randint(10, 1000, (1, 16)), "attention_mask": torch.ones(1, 16, dtype=torch.long)}


def call():
    return model(**inputs)


if __name__ == "__main__":
    times = []
    with torch.inference_mode():
        for _ in range(3):
            call()
        while sum(times) < 2:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
    print(statistics.median(times))

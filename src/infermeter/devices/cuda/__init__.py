"""NVIDIA GPUs. Every CUDA and NVML call of the project is in this folder."""

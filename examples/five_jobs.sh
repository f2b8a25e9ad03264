#!/bin/sh
# Five everyday jobs: `examples/five_jobs.sh NAME [OPTION...]`, from the root of the repository.
job=$1
shift
case $job in
classifier)  # Choose a runtime and a batch size for a text classifier.
    exec infermeter run distilbert/distilbert-base-uncased-finetuned-sst-2-english --seq 64 --batch 1,4,16 \
        --vs runtime=onnxruntime "$@" ;;
slow-layer)  # Find the slow layer in a model of your own.
    exec infermeter layers examples/bench.py:classifier "$@" ;;
llm)  # Size a language model's prompt and batch.
    exec infermeter generate distilbert/distilgpt2 --batch 1,4 --prompt-tokens 16,256 --new-tokens 16 "$@" ;;
kernel)  # Check a change to a kernel.
    exec infermeter ops row_norms --suite examples/my_ops.py --set n=32,256,1024 --vs op=fused_norms "$@" ;;
gate)  # Gate a pull request: the working tree against the last commit.
    exec infermeter run examples/bench.py:encoder --git HEAD --vs git=. --fail-if-slower 3% "$@" ;;
*)
    echo "Give one of: classifier, slow-layer, llm, kernel, gate." >&2
    exit 2 ;;
esac

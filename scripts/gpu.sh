#!/usr/bin/env bash
# What needs a GPU, in pieces of under ten minutes: scripts/gpu.sh PIECE DATA OUT
# DATA holds larvalign-256. SimpleITK, llvmlite and napari are not needed. A piece resumes if repeated.
set -euo pipefail
cd "$(dirname "$0")/.."
piece=$1 data=$2 out=$3
export PYTHONPATH=src${PYTHONPATH:+:$PYTHONPATH}
mkdir -p "$out"
measure() { python "benchmarks/$1.py" "${@:2}" --data "$data" --device cuda | tee -a "$out/$piece.md"; }

case $piece in
  tests) python -m pytest tests/test_register.py -k gpu ;;
  speed) measure speed network in_memory ;;
  accuracy) measure accuracy tiers ;;
  training) measure training step memory native ;;
  timing | sweep | train | scores | default | default_gain) measure networks "$piece" ;;
  weights) python scripts/make_weights.py dlbr-gpu --template "$data/larvalign-256" --out scratch/dlbr-gpu
           cp src/napari_dlbr/data/dlbr.safetensors "$out" ;;
  *) echo "PIECE is tests, speed, accuracy, training, weights, or a part of networks.py." >&2; exit 2 ;;
esac

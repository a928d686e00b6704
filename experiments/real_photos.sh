#!/usr/bin/env bash
# Every figure in docs/results.md that comes from real photos. Run it again to go on.
# Usage: real_photos.sh FOLDER, where the folder holds the datasets snacks and omniglot.
set -euo pipefail

# Few snacks users have ten photos. Every omniglot user has, so the filter changes nothing there.
data=(--data-dir "$1" --min-user-photos 1 --workers 2)
both=("${data[@]}" --cities snacks omniglot --seeds 3)

# The paper's search, shortened.
puelvis tune "${data[@]}" --city snacks --epochs 10

# Default settings, and blocked batching against the paper's.
for batching in blocked paper; do
    puelvis benchmark "${both[@]}" --no-tuned --models elvis+uniform --batching "$batching" \
        --out "reports/$batching"
done

# Six trials for each rival on each set. taste keeps its defaults.
for city in snacks omniglot; do
    for model in elvis mf-elvis brie; do
        puelvis tune "${data[@]}" --city "$city" --model "$model" \
            --space "$(dirname "$0")/real_photos.toml"
    done
done
puelvis benchmark "${both[@]}" --out reports/all --samplers uniform pu pu-calibrated \
    --models random centroid elvis mf-elvis+uniform brie taste+uniform

# Users whom training never saw, with none, one or three of their photos at query time.
for given in 0 1 3; do
    models=(taste)
    if [ "$given" = 0 ]; then models=(random taste); fi
    puelvis benchmark "${both[@]}" --seeds 1 --scenario cold-user --cold-share 0.5 \
        --given-photos "$given" --models "${models[@]}" --samplers uniform --out "reports/cold-$given"
done

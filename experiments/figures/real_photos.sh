#!/usr/bin/env bash
# The short runs of docs/pu.md, and the figures on batching and the paper's search in docs/results.md.
# Run it again to go on.
# Usage: real_photos.sh FOLDER, where the folder holds the datasets snacks, omniglot and landmarks.
set -euo pipefail

# Few snacks or landmarks users have ten photos. Every omniglot user has, so nothing changes there.
data=(--data-dir "$1" --min-user-photos 1)

# The authors' negatives. `published` needs the paper's batching, so every method gets it. The epochs are
# those that validation chooses for uniform negatives, with omniglot's 11 cut to 7 to save time:
#     puelvis train FOLDER/SET --model elvis --batching paper --max-epochs 12 --min-user-photos 1
for set in snacks:12 omniglot:7 landmarks:7; do
    puelvis benchmark "${data[@]}" --cities "${set%:*}" --epochs "${set#*:}" --seeds 3 --no-tuned \
        --batching paper --models elvis elvis+uniform+nnpu --samplers published uniform pu soft \
        --baseline elvis+uniform --out "reports/samplers-${set%:*}"
done

# Default settings, and blocked batching against the paper's.
puelvis benchmark "${data[@]}" --cities snacks omniglot --seeds 3 --no-tuned --workers 2 \
    --models elvis+uniform --vary batching=paper,blocked --out reports/batching

# The paper's search, shortened.
puelvis tune "${data[@]}" --city snacks --epochs 10 --workers 2

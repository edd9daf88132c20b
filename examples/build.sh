#!/usr/bin/env bash
# build.py with curl and jq:
#
#     examples/build.sh examples/layer.json layer.mlir layer.vmfb
#
# It reads TUNER_SERVER and TUNER_TOKEN, and optionally TARGET and BUDGET (seconds).
set -euo pipefail
problems=$1 mlir=$(realpath "$2") output=$(realpath "$3")

api() {
    curl --silent --show-error --fail-with-body --retry 3 --max-time 60 \
        --header @<(echo "Authorization: Bearer ${TUNER_TOKEN:-}") \
        --header "Content-Type: application/json" \
        "${TUNER_SERVER:-http://127.0.0.1:8000}$1" "${@:2}"
}

request=$(jq --arg target "${TARGET:-}" '{problems: ., target: $target}' "$problems")
batch=$(jq ". + {tune_missing: true, budget_s: ${BUDGET:-60}}" <<<"$request" |
    api /v1/lookup --data @- | jq -r '.batch // empty')
while [[ $batch && $(api "/v1/batches/$batch?only=running" | jq -r .state) =~ queued|running ]]; do
    sleep 1
done

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
spec=$(api /v1/spec --data @- <<<"$request")
for name in $(jq -r '.files | keys[]' <<<"$spec"); do
    jq -j --arg name "$name" '.files[$name]' <<<"$spec" >"$folder/$(basename "$name")"
done
mapfile -t flags < <(jq -r '.flags[]' <<<"$spec")
cd "$folder" # The flags name the files without a folder.
iree-compile "$mlir" -o "$output" "${flags[@]}"

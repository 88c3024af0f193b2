#!/usr/bin/env bash
# Commissions a new part on a simulated cell that starts out uncalibrated.
# docs/commissioning.md explains each step.
#
#   examples/commission-a-plate.sh MESH FOLDER
#
# Run it again after a failure: finished steps are skipped.
set -euo pipefail

if [[ $# -ne 2 || ! -f $1 ]]; then
    echo "usage: $0 MESH FOLDER    (the mesh is a STEP, 3MF, STL, OBJ or PLY file in mm)" >&2
    exit 2
fi
config=$(realpath "$(dirname "$0")/../config")
mesh=$(realpath "$1")
mkdir -p "$2/done"
cd "$2"

set_up() {
    cp "$config/sim-calibration.yaml" calibration.yaml
    cp "$config/recipes/painted-panel.yaml" like.yaml
    cat >> like.yaml <<YAML
qualification:
  criteria: {min_parts: 4, runs: 2}
  reference_parts:
    - {part_id: SIM-good-1001, verdict: OK}
    - {part_id: SIM-bad-1001, verdict: NOK}
YAML
    ln -sf "$mesh" "part.${mesh##*.}"
    cat > cell.yaml <<YAML
recipes: [plate.yaml]
calibration: calibration.yaml
simulation:
  uncalibrated: true
  time_scale: 0
  mesh: {file: part.${mesh##*.}, units: mm}
production: {rehearse_qualification: true}
arm: {driver: simulated, speed_deg_s: 60, accel_deg_s2: 150, timeout_s: 60, settle_s: 0}
turntable: {driver: simulated, speed_deg_s: 120, accel_deg_s2: 300, timeout_s: 60, settle_s: 0}
display: {driver: simulated, timeout_s: 60}
camera: {driver: simulated, timeout_s: 300, connect_timeout_s: 300}
panel: {driver: simulated, timeout_s: 30, lamps: [ring, corner-1, corner-2, corner-3, corner-4]}
inference: {threads: 1, timeout_s: 600, start_timeout_s: 600}
storage: {data_dir: cell-data, timeout_s: 300}
keyboard: true
YAML
}

calibrate() {
    cell calibrate cell --config cell.yaml --height-mm 20 --yes
    cell calibrate lcd --config cell.yaml --height-mm 20 --yes
}

plan() {
    cell plan "$mesh" --units mm --config cell.yaml --like like.yaml --out plate.yaml \
        --height-mm 20 --models bundle --exclude 'curved-*=rounded edges, which are inspected by eye' \
        --exclude 'narrow=the floor of a counterbore'
}

collect() {
    cell simulate-parts --config cell.yaml --good 6 --defective 24 --out collected.csv
    cell collect --config cell.yaml --parts collected.csv --out collection
}

annotate() {
    cell annotate export collection --part SIM-bad-1 --out drawings
    cell simulate-labels collection --config cell.yaml --out drawings
    cell annotate import collection drawings --parts collected.csv
}

train() {
    cell train collection --out bundle --steps 500
}

learn() {
    cell learn plate.yaml --config cell.yaml --out bundle
}

qualify() {
    cell simulate-parts --config cell.yaml --first 1001 --good 4 --defective 4 --out known.csv
    cell qualify known.csv --config cell.yaml
    cell activate bundle --config cell.yaml
}

reference() {
    cell reference --config cell.yaml
    cell qualification --config cell.yaml
}

produce() {
    cell demo --parts 6 --fast --json --recipe plate.yaml --models bundle --data-dir cell-data \
        --set "calibration=$PWD/calibration.yaml" --set simulation.uncalibrated=true \
        --set production.rehearse_qualification=true > verdicts.jsonl
    cell results --data-dir cell-data --last 6
    local good defective
    local verdict='"finished_at": "[^"]*", "verdict":'
    good=$(grep -c "$verdict \"OK\".*\"truth\": \[\]" verdicts.jsonl || true)
    defective=$(grep -c "$verdict \"NOK\".*\"truth\": \[\"" verdicts.jsonl || true)
    echo "$good good parts were OK and $defective defective parts were NOK, of 6"
    ((good + defective == 6))
}

step() {
    local TIMEFORMAT="$1 %0R %0U %0S"
    [[ -e done/$1 ]] && return
    echo "== $1"
    { time "$1" 2>&3; } 3>&2 2> timing
    mv timing "done/$1"
}

for name in set_up calibrate plan collect annotate train learn qualify reference produce; do
    step "$name"
done
awk '{ printf "%-10s %5d s, %5d s of CPU\n", $1, $2, $3 + $4; wall += $2; cpu += $3 + $4 }
     END { printf "%-10s %5d s, %5d s of CPU\nPASS\n", "in all", wall, cpu }' $(ls -tr done/*)

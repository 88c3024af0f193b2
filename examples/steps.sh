# What the examples share: a simulated cell that starts out uncalibrated, and steps that resume.
# Each first sets `part`, which names the recipe, `criteria` and `production_parts`.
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
  criteria: $criteria
  reference_parts:
    - {part_id: SIM-good-1001, verdict: OK}
    - {part_id: SIM-bad-1001, verdict: NOK}
YAML
    ln -sf "$mesh" "part.${mesh##*.}"
    cat > cell.yaml <<YAML
recipes: [$part.yaml]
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
    # The lamps that the arm must keep clear of.
    sed -n '/^workspace:/,/^$/p' "$config/simulated-cell.yaml" >> cell.yaml
}

calibrate() {
    cell calibrate cell --config cell.yaml --height-mm 20 --yes
    cell calibrate lcd --config cell.yaml --height-mm 20 --yes
}

reference() {
    cell reference --config cell.yaml
    cell qualification --config cell.yaml
}

produce() {
    cell demo --parts "$production_parts" --fast --json --recipe "$part.yaml" --models bundle \
        --data-dir cell-data --set "calibration=$PWD/calibration.yaml" \
        --set simulation.uncalibrated=true \
        --set production.rehearse_qualification=true > verdicts.jsonl
    cell results --data-dir cell-data --last "$production_parts"
    local good defective
    local verdict='"finished_at": "[^"]*", "verdict":'
    good=$(grep -c "$verdict \"OK\".*\"truth\": \[\]" verdicts.jsonl || true)
    defective=$(grep -c "$verdict \"NOK\".*\"truth\": \[\"" verdicts.jsonl || true)
    echo "$good good parts were OK and $defective defective parts were NOK, of $production_parts"
    ((good + defective == production_parts))
}

step() {
    local TIMEFORMAT="$1 %0R %0U %0S"
    [[ -e done/$1 ]] && return
    echo "== $1"
    { time "$1" 2>&3; } 3>&2 2> timing
    mv timing "done/$1"
}

run_steps() {
    for name in "$@"; do
        step "$name"
    done
    awk '{ printf "%-10s %5d s, %5d s of CPU\n", $1, $2, $3 + $4; wall += $2; cpu += $3 + $4 }
         END { printf "%-10s %5d s, %5d s of CPU\nPASS\n", "in all", wall, cpu }' $(ls -tr done/*)
}

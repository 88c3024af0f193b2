# The simulated cell that `cell demo` runs. docs/settings.md lists every key.
# `cell run` needs --set inference.models=BUNDLE with it: see docs/quick-start.md.
format_version: 1
recipes: [recipes/painted-panel.yaml]
calibration: sim-calibration.yaml

keyboard: true   # there are no real buttons to press

simulation:
  seed: 0
  part_type: painted_panel

# Simulated devices share the PC with the models, so they get long deadlines.
arm:
  driver: simulated
  speed_deg_s: 60
  accel_deg_s2: 150
  timeout_s: 10
turntable:
  driver: simulated
  speed_deg_s: 120
  accel_deg_s2: 300
  timeout_s: 10
display:
  driver: simulated
  timeout_s: 10
camera:
  driver: simulated
  timeout_s: 30
  connect_timeout_s: 120
panel:
  driver: simulated
  timeout_s: 10
  lamps: [ring, corner-1, corner-2, corner-3, corner-4]

# What `cell plan` keeps the arm away from: the corner lamps, on their posts.
workspace:
  obstacles:
    - {name: lamp-1, position_mm: [1270, -420, 100], size_mm: [60, 60, 200]}
    - {name: lamp-2, position_mm: [1270, 420, 100], size_mm: [60, 60, 200]}
    - {name: lamp-3, position_mm: [430, 420, 100], size_mm: [60, 60, 200]}
    - {name: lamp-4, position_mm: [430, -420, 100], size_mm: [60, 60, 200]}

# The nominal geometry of the simulated cell. The simulator's true geometry differs from it by
# what a good calibration leaves behind: a few tenths of a millimetre on the part.
format_version: 1

camera:
  width_px: 808
  height_px: 608
  fx_px: 1000
  fy_px: 1000
  cx_px: 405.2
  cy_px: 301.9
  distortion: [-0.11, 0.06, 0.0004, -0.0003, 0]
  mount: flange
  # With the flange 300 mm above a face, the camera is 250 mm from it and 30° off its normal.
  pose: {position_mm: [0, 105, 83.5], rotation_deg: [30, 0, 0]}

display:
  width_mm: 476
  height_mm: 268
  mount: flange
  # Square to the mirrored line of sight, 170 mm from the face.
  pose: {position_mm: [-238, 11, 85.8], rotation_deg: [150, 0, 0]}

table: {position_mm: [850, 0, 0], rotation_deg: [0, 0, -90]}

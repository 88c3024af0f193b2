# A 130×90 mm plate of brushed steel, inspected on both sides under lamps.
format_version: 1
name: brushed-plate
models: ../bundles/brushed-plate

# The camera is 500 mm away and sees the whole part; its slant keeps the ring lamp's glint off it.
load_pose:
  joints_deg: [166.62, -84.98, 96.86, -97.01, -91.16, -13.33]
  table_deg: 0

placement:
  light: {name: placement, kind: lamps, lamps: [ring], exposure_us: 24000}
  max_shift_mm: 4
  max_turn_deg: 3

lights:
  - name: lamps
    kind: lamps
    lamps: [ring, corner-1, corner-2, corner-3, corner-4]
    exposure_us: 4000
    grey_levels: [88, 135]

# Every view sees the whole face. A scratch shines from some of them, a harmless glint from one.
sides:
  - name: front
    faces:
      - name: front
        finish: matt
        pose: {position_mm: [0, 0, 20]}
        outline:
          corners_mm: [[-65, -45], [65, -45], [65, 20], [40, 45], [-65, 45]]
        holes:
          - {centre_mm: [-48, 27], diameter_mm: 10}
          - {centre_mm: [44, -28], diameter_mm: 7}
        edge_margin_mm: 1.5
        limits: {scratch_length_mm: 5}
        min_views: 3
    views:
      - name: front-0
        face: front
        joints_deg: [167.71, -70.3, 104.47, -124.17, -90, -12.29]
        table_deg: 0
      - name: front-45
        face: front
        joints_deg: [167.71, -70.3, 104.47, -124.17, -90, -12.29]
        table_deg: 45
      - name: front-90
        face: front
        joints_deg: [167.71, -70.3, 104.47, -124.17, -90, -12.29]
        table_deg: 90
      - name: front-135
        face: front
        joints_deg: [167.71, -70.3, 104.47, -124.17, -90, -12.29]
        table_deg: 135
  - name: back
    instruction: Turn the plate over, left to right
    faces:
      - name: back
        finish: matt
        pose: {position_mm: [0, 0, 20]}
        outline:
          corners_mm: [[65, 45], [-40, 45], [-65, 20], [-65, -45], [65, -45]]
        holes:
          - {centre_mm: [48, 27], diameter_mm: 10}
          - {centre_mm: [-44, -28], diameter_mm: 7}
        edge_margin_mm: 1.5
        limits: {scratch_length_mm: 5}
        min_views: 3
    views:
      - name: back-0
        face: back
        joints_deg: [167.71, -70.3, 104.47, -124.17, -90, -12.29]
        table_deg: 0
      - name: back-45
        face: back
        joints_deg: [167.71, -70.3, 104.47, -124.17, -90, -12.29]
        table_deg: 45
      - name: back-90
        face: back
        joints_deg: [167.71, -70.3, 104.47, -124.17, -90, -12.29]
        table_deg: 90
      - name: back-135
        face: back
        joints_deg: [167.71, -70.3, 104.47, -124.17, -90, -12.29]
        table_deg: 135

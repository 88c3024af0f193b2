# One photograph is one part. A face without an outline is the whole picture, measured in pixels.
format_version: 1
name: photographs
models: ../bundles/photographs   # made by `cell train`

lights:
  - {name: white, kind: white}

sides:
  - name: photograph
    faces:
      - {name: photograph}
    views:
      - {name: photograph, face: photograph}

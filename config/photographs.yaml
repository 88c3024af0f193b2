# Inspects photographs with the whole daemon, one for each start. No arm, table, LCD or panel.
#
#   cell run --config config/photographs.yaml \
#       --set camera.photographs=FOLDER --set inference.models=BUNDLE
format_version: 1
recipes: [recipes/photographs.yaml]

keyboard: true   # r resets and s starts; or lines `reset` and `start` on standard input

camera:
  driver: replay
  photographs: photographs   # a folder, or a list of files and folders

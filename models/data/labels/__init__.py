"""The files of labelling tools: LabelMe, COCO and CVAT."""

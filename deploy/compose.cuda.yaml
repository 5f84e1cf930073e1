# Lay this over compose.yaml to share the machine's NVIDIA GPU between the four stages that use one.
x-cuda: &cuda
  build:
    args: {VARIANT: cuda}
  deploy:
    resources:
      reservations:
        devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

services:
  activation-extractor: *cuda
  sae-trainer: *cuda
  concept-namer: *cuda
  cbm-trainer: *cuda
